# Needs a Secret in the same namespace, with the keystore's password:
#   kubectl -n kms create secret generic kms-master-key --from-literal=password=...
apiVersion: kms-operator.dev/v1alpha1
kind: KmsCluster
metadata:
  name: hadoop
  namespace: kms
spec:
  flavor: Hadoop
  image: localhost/hadoop-kms:3.4.3 # The lab's. Build your own from hadoop-kms-image/.
  replicas: 1
  masterKeySecret: kms-master-key
  keystore:
    size: 1Gi # The claim hadoop-keystore is made in the default storage class, and never deleted.
  zookeeper:
    hosts: ["zk-0.example.com:2181"]
  acls:
    defaultKey:
      management: [admin]
      generateEek: [hdfs]
      decryptEek: [alice]
      read: [hdfs, alice]
    operations:
      get: [] # Nobody reads key material.
