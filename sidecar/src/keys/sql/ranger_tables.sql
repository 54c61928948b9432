-- The tables that Ranger KMS 2.0 to 2.9 expects. It never creates them itself.
CREATE SEQUENCE IF NOT EXISTS ranger_masterkey_seq;
CREATE TABLE IF NOT EXISTS ranger_masterkey (
  id bigint PRIMARY KEY DEFAULT nextval('ranger_masterkey_seq'),
  create_time timestamp,
  update_time timestamp,
  added_by_id bigint,
  upd_by_id bigint,
  -- These two settle the race between servers that start together: one master key wins.
  cipher varchar(255) UNIQUE,
  bitlength int UNIQUE,
  masterkey varchar(2048)
);

CREATE SEQUENCE IF NOT EXISTS ranger_keystore_seq;
CREATE TABLE IF NOT EXISTS ranger_keystore (
  id bigint PRIMARY KEY DEFAULT nextval('ranger_keystore_seq'),
  create_time timestamp,
  update_time timestamp,
  added_by_id bigint,
  upd_by_id bigint,
  kms_alias varchar(255) NOT NULL,
  kms_createddate bigint,
  kms_cipher varchar(255),
  kms_bitlength bigint,
  kms_description varchar(512),
  kms_version bigint,
  kms_attributes varchar(1024),
  kms_encoded varchar(2048)
);
