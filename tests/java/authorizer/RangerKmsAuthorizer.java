package org.apache.ranger.authorization.kms.authorizer;

import java.util.Arrays;
import java.util.Collections;
import java.util.Date;
import java.util.HashSet;
import java.util.Locale;
import org.apache.hadoop.crypto.key.kms.server.KMS;
import org.apache.hadoop.crypto.key.kms.server.KMSACLsType;
import org.apache.hadoop.crypto.key.kms.server.KeyAuthorizationKeyProvider;
import org.apache.hadoop.security.AccessControlException;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.security.authorize.AuthorizationException;
import org.apache.ranger.plugin.audit.RangerDefaultAuditHandler;
import org.apache.ranger.plugin.policyengine.RangerAccessRequestImpl;
import org.apache.ranger.plugin.policyengine.RangerAccessResourceImpl;
import org.apache.ranger.plugin.policyengine.RangerAccessResult;
import org.apache.ranger.plugin.service.RangerBasePlugin;

/**
 * Joins Ranger KMS 2.0.0 to Ranger's own plugin, which fetches, caches, judges and audits. The class that
 * does this in a release is not among the jars that the lab can install.
 */
public final class RangerKmsAuthorizer implements KeyAuthorizationKeyProvider.KeyACLs {
  private static final RangerBasePlugin PLUGIN = new RangerBasePlugin("kms", "kms");

  static {
    PLUGIN.init();
    PLUGIN.setResultProcessor(new RangerDefaultAuditHandler());
  }

  private static boolean allows(KMSACLsType.Type type, UserGroupInformation user, String key, String client) {
    RangerAccessRequestImpl request = new RangerAccessRequestImpl(
        new RangerAccessResourceImpl(Collections.<String, Object>singletonMap("keyname", key == null ? "" : key)),
        type.name().replace("_", "").toLowerCase(Locale.ROOT),
        user.getShortUserName(),
        new HashSet<>(Arrays.asList(user.getGroupNames())));
    request.setAccessTime(new Date());
    request.setClientIPAddress(client);
    RangerAccessResult result = PLUGIN.isAccessAllowed(request);
    return result != null && result.getIsAllowed();
  }

  @Override
  public void assertAccess(KMSACLsType.Type type, UserGroupInformation user, KMS.KMSOp operation, String key, String client)
      throws AccessControlException {
    if (!allows(type, user, key, client)) {
      throw new AuthorizationException("no policy lets " + user.getShortUserName() + " do " + operation);
    }
  }

  @Override
  public boolean hasAccess(KMSACLsType.Type type, UserGroupInformation user, String client) {
    return allows(type, user, null, client);
  }

  @Override
  public boolean hasAccessToKey(String key, UserGroupInformation user, KeyAuthorizationKeyProvider.KeyOpType type) {
    return true;
  }

  @Override
  public boolean isACLPresent(String key, KeyAuthorizationKeyProvider.KeyOpType type) {
    return true;
  }

  @Override
  public void startReloader() {}

  @Override
  public void stopReloader() {}
}
