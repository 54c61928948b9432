import java.io.File;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.catalina.connector.Connector;
import org.apache.catalina.core.StandardContext;
import org.apache.catalina.startup.Tomcat;
import org.apache.hadoop.conf.Configuration;
import org.apache.tomcat.util.scan.StandardJarScanner;

/** Serves Ranger KMS from ranger-kms-site.xml. Ranger's own launcher is not on Maven Central. */
public final class RangerKms {
  public static void main(String[] args) throws Exception {
    Configuration site = new Configuration(false);
    site.addResource("ranger-kms-site.xml");

    Path base = Files.createTempDirectory("ranger-kms");
    Path webInf = Files.createDirectories(base.resolve("webapp/WEB-INF"));
    try (InputStream descriptor = RangerKms.class.getResourceAsStream("/WEB-INF/web.xml")) {
      Files.copy(descriptor, webInf.resolve("web.xml"));
    }

    Tomcat tomcat = new Tomcat();
    tomcat.setBaseDir(base.toString());
    tomcat.setAddDefaultWebXmlToWebapp(false);
    Connector connector = tomcat.getConnector();
    connector.setPort(site.getInt("ranger.service.http.port", 9292));
    site.getPropsWithPrefix("ranger.service.http.connector.property.").forEach(connector::setProperty);

    File webapp = webInf.getParent().toFile();
    StandardContext context = (StandardContext) tomcat.addWebapp("/kms", webapp.getPath());
    ((StandardJarScanner) context.getJarScanner()).setScanClassPath(false);
    tomcat.start();
    tomcat.getServer().await();
  }
}
