<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>dev.kms-operator.lab</groupId>
  <artifactId>client</artifactId>
  <version>0</version>
  <dependencies>
    <!-- Holds the KMS client, and brings the ZooKeeper server along. -->
    <dependency>
      <groupId>org.apache.hadoop</groupId>
      <artifactId>hadoop-common</artifactId>
      <version>3.4.3</version>
    </dependency>
  </dependencies>
</project>
