<?xml version="1.0" encoding="UTF-8"?>
<configuration>
  <appender name="console" class="ch.qos.logback.core.ConsoleAppender">
    <encoder>
      <!-- A failed request is logged with its URL, which can hold a delegation token. -->
      <pattern>%d{"yyyy-MM-dd'T'HH:mm:ss.SSSXXX", UTC} %-5level [%thread] %logger{0}: %replace(%msg){'(delegation|token)=[^&amp;\s]+', '$1=hidden'}%n</pattern>
    </encoder>
  </appender>

  <!-- Shows the version and how far start-up got. -->
  <logger name="org.apache.hadoop.crypto.key.kms.server.KMSWebApp" level="INFO"/>

  <!-- Audit lines grow with traffic, and the operator's front writes its own.
       With tokens.mode Jvm there is no front: the operator then sets this to INFO. -->
  <logger name="kms-audit" level="${kms.audit.level:-OFF}"/>

  <!-- Never go below INFO: debug output has a line per request and can show secrets. -->
  <root level="WARN">
    <appender-ref ref="console"/>
  </root>
</configuration>
