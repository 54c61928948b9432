#!/bin/sh
# Starts Hadoop KMS from the files in /etc/kms/conf.

# -f: $JAVA_OPTS is split into words below, but must not match file names.
set -euf
exec 2>&1

home=/opt/hadoop-kms
conf=/etc/kms/conf

# Jersey needs this on Java 17. Java 8 never reads the variable.
export JDK_JAVA_OPTIONS="--add-opens=java.base/java.lang=ALL-UNNAMED ${JDK_JAVA_OPTIONS:-}"

# exec makes the JVM pid 1, so it gets SIGTERM and its attach socket is /tmp/.java_pid1.
# shellcheck disable=SC2086
exec "$JAVA_HOME/bin/java" \
    -Dkms.config.dir="$conf" \
    -Dlog4j.configuration="file:$home/log4j.properties" \
    ${JAVA_OPTS:-} \
    -cp "$conf:$home/lib/*" \
    org.apache.hadoop.crypto.key.kms.server.KMSWebServer
