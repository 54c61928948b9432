  <configuration xmlns:xi="http://www.w3.org/2001/XInclude">
    <property>
      <name>xasecure.policymgr.clientssl.truststore</name>
      <value>/etc/security/serverKeys/trusted.jks</value>
    </property>
    <property>
      <name>xasecure.policymgr.clientssl.truststore.password</name>
      <value>crypted</value>
    </property>
  </configuration>
