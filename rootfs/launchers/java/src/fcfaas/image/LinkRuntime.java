package fcfaas.image;

import fcfaas.patch.Patch;
import java.io.BufferedOutputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.spi.ToolProvider;
import java.util.zip.Deflater;
import java.util.zip.ZipEntry;
import java.util.zip.ZipFile;
import java.util.zip.ZipOutputStream;

/** Links the root image's Java runtime from the running JDK's modules, with the launcher's hooks. */
public final class LinkRuntime {
    private static final String HOOKS = "jdk/internal/misc/LauncherHooks.class";
    private static final byte[] JMOD_MAGIC = {'J', 'M', 1, 0};
    /** Java SE, and those of the JDK's own modules that are no development tools. */
    private static final String MODULES = String.join(",",
            "java.se", "jdk.charsets", "jdk.crypto.cryptoki", "jdk.crypto.ec", "jdk.dynalink",
            "jdk.httpserver", "jdk.jfr", "jdk.jsobject", "jdk.localedata", "jdk.management",
            "jdk.management.agent", "jdk.management.jfr", "jdk.naming.dns", "jdk.naming.rmi", "jdk.net",
            "jdk.nio.mapmode", "jdk.random", "jdk.security.auth", "jdk.security.jgss", "jdk.unsupported",
            "jdk.xml.dom", "jdk.zipfs");

    private LinkRuntime() {}

    /** Takes the folder of the hooks' class, a PEM file of root certificates, and the folder to make. */
    public static void main(String[] arguments) throws IOException, GeneralSecurityException {
        Path hooks = Path.of(arguments[0]);
        Path modules = Path.of(System.getProperty("java.home"), "jmods");
        Map<String, byte[]> added = new HashMap<>();
        added.put("classes/" + HOOKS, Files.readAllBytes(hooks.resolve(HOOKS)));
        added.put("lib/security/cacerts", trustStore(Path.of(arguments[1])));
        rewrite(modules.resolve("java.base.jmod"), added);

        ToolProvider jlink = ToolProvider.findFirst("jlink").orElseThrow();
        System.exit(jlink.run(System.out, System.err, "--module-path", modules.toString(),
                "--add-modules", MODULES, "--no-header-files", "--no-man-pages", "--output", arguments[2]));
    }

    /** Patches the classes of a module, and adds or replaces the files in {@code added}. */
    private static void rewrite(Path module, Map<String, byte[]> added) throws IOException {
        Path patched = module.resolveSibling("patched");
        try (ZipFile original = new ZipFile(module.toFile());
                OutputStream file = new BufferedOutputStream(Files.newOutputStream(patched));
                ZipOutputStream zip = new ZipOutputStream(file)) {
            for (Map.Entry<String, List<Patch>> patches : JdkPatches.BY_CLASS.entrySet()) {
                String name = "classes/" + patches.getKey() + ".class";
                added.put(name, Patch.apply(read(original, name), patches.getValue()));
            }
            file.write(JMOD_MAGIC);
            zip.setLevel(Deflater.NO_COMPRESSION);
            for (ZipEntry entry : Collections.list(original.entries())) {
                if (!added.containsKey(entry.getName())) {
                    write(zip, entry.getName(), read(original, entry.getName()));
                }
            }
            for (Map.Entry<String, byte[]> entry : added.entrySet()) {
                write(zip, entry.getKey(), entry.getValue());
            }
        }
        Files.delete(module);
        Files.move(patched, module);
    }

    private static byte[] read(ZipFile zip, String name) throws IOException {
        ZipEntry entry = zip.getEntry(name);
        if (entry == null) {
            throw new IOException("this JDK has no " + name);
        }
        try (InputStream contents = zip.getInputStream(entry)) {
            return contents.readAllBytes();
        }
    }

    private static void write(ZipOutputStream zip, String name, byte[] contents) throws IOException {
        zip.putNextEntry(new ZipEntry(name));
        zip.write(contents);
    }

    /** The system's root certificates, in the format and with the password of Lambda's store. */
    private static byte[] trustStore(Path bundle) throws IOException, GeneralSecurityException {
        KeyStore store = KeyStore.getInstance("JKS");
        store.load(null, null);
        try (InputStream pem = Files.newInputStream(bundle)) {
            for (Certificate root : CertificateFactory.getInstance("X.509").generateCertificates(pem)) {
                store.setCertificateEntry("root-" + store.size(), root);
            }
        }
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        store.store(bytes, "changeit".toCharArray());
        return bytes.toByteArray();
    }
}
