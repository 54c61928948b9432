# What ambari/ imports as.
apiVersion: kms-operator.dev/v1alpha1
kind: KmsCluster
metadata: {name: kms, namespace: keys}
spec:
  flavor: Ranger
  image: kms
  replicas: 2
  masterKeySecret: kms-master-key
  postgres:
    hosts: ["db1.example.com:5432", "db2.example.com:5433"]
    database: rangerkms
    credentialsSecret: kms-database
    guard: true
    tls: {mode: prefer}
  service: {type: ClusterIP, port: 9393, hostnames: [kms1.example.com, kms2.example.com]}
  tls: {secret: kms-tls}
  kerberos:
    keytabSecret: kms-http-keytab
    realm: EXAMPLE.COM
    kdcs: ["kdc1.example.com:88", "kdc2.example.com:750"]
    nameRules:
      - RULE:[1:$1@$0](.*@EXAMPLE.COM)s/@.*//
      - RULE:[2:$1@$0](nn@EXAMPLE.COM)s/.*/hdfs/
      - RULE:[2:$1@$0](rangerkms@EXAMPLE.COM)s/.*/keyadmin/
      - DEFAULT
  zookeeper:
    hosts: ["zk1.example.com:2181", "zk2.example.com:2181"]
    path: prod/zkdtsm
    keepNames: true
    sasl: {keytabSecret: kms-zookeeper-keytab, principal: HTTP/kms1.example.com@EXAMPLE.COM, serverPrincipal: zookeeper}
  rangerAdmin:
    urls: ["https://ranger.example.com:6182"]
    service: prod_kms
    pollInterval: 30000ms
    login: {keytabSecret: kms-ranger-keytab, principal: rangerkms/kms1.example.com@EXAMPLE.COM}
  trustStoreSecret: kms-truststore
  audit: {solrUrls: ["https://solr.example.com:8886/solr/ranger_audits"]}
  acls: {blacklist: {decryptEek: [hdfs]}}
  proxyUsers:
    hive: {users: [alice, bob], hosts: [192.0.2.0/24, 198.51.100.7]}
    ranger: {users: ["*"], hosts: ["*"]}
  properties:
    kms-site.xml: {hadoop.kms.cache.timeout.ms: "600000"}
    dbks-site.xml: {ranger.kms.service.masterkey.password.encryption.algorithm: PBEWithMD5AndDES}
