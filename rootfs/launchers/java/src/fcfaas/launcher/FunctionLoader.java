package fcfaas.launcher;

import fcfaas.patch.Patch;
import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.net.MalformedURLException;
import java.net.URL;
import java.net.URLClassLoader;
import java.security.CodeSigner;
import java.security.CodeSource;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;

/** Loads the function's classes from where Lambda does: the package, its jars, and then the layers'. */
final class FunctionLoader extends URLClassLoader {
    private static final String TASK = "/var/task/";
    private static final String LAYERS = "/opt/java/";

    static {
        registerAsParallelCapable();
    }

    private final List<String> sdkClients = new CopyOnWriteArrayList<>();

    FunctionLoader() throws MalformedURLException {
        super(classPath(), getSystemClassLoader());
    }

    private static URL[] classPath() throws MalformedURLException {
        List<URL> path = new ArrayList<>();
        for (String folder : List.of(TASK, LAYERS)) {
            if (new File(folder).isDirectory()) {
                path.add(new File(folder).toURI().toURL());
            }
            File[] files = new File(folder, "lib").listFiles();
            if (files != null) {
                Arrays.sort(files);
                for (File file : files) {
                    if (file.getName().endsWith(".jar")) {
                        path.add(file.toURI().toURL());
                    }
                }
            }
        }
        return path.toArray(new URL[0]);
    }

    boolean hasLoaded(String name) {
        return findLoadedClass(name) != null;
    }

    /** The names of the AWS SDK's client classes that have been asked for. */
    List<String> sdkClients() {
        return List.copyOf(sdkClients);
    }

    @Override
    protected Class<?> findClass(String name) throws ClassNotFoundException {
        Positions.passClass(name);
        // If init was stopped just now, the rehearsal may have loaded the class.
        Class<?> loaded = findLoadedClass(name);
        if (loaded != null) {
            return loaded;
        }
        if (name.startsWith(Positions.AWS_SDK) && name.endsWith("Client")) {
            sdkClients.add(name);
        }
        if (Watch.isOn() && Connections.POOL_CLASSES.contains(name)) {
            try {
                return defineNotedPool(name);
            } catch (IOException | IllegalArgumentException | SecurityException unpatchable) {
                // Its connections stay open, so the agent shares init only up to them.
            }
        }
        return super.findClass(name);
    }

    /** Defines a class of connection pools, with constructors that tell the launcher. */
    private Class<?> defineNotedPool(String name) throws IOException {
        String file = name.replace('.', '/') + ".class";
        URL resource = findResource(file);
        if (resource == null) {
            throw new IOException("there is no " + file);
        }
        URL source = Arrays.stream(getURLs())
                .filter(entry -> resource.toString().contains(entry.toString()))
                .reduce((folder, jar) -> jar)
                .orElse(null);
        try (InputStream original = resource.openStream()) {
            Patch noting = Patch.atReturn("<init>(", "madeConnectionPool", 0);
            byte[] bytes = Patch.apply(original.readAllBytes(), List.of(noting));
            return defineClass(name, bytes, 0, bytes.length, new CodeSource(source, (CodeSigner[]) null));
        }
    }
}
