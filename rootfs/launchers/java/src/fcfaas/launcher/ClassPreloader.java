package fcfaas.launcher;

import java.io.IOException;
import java.io.InputStream;
import java.net.URL;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import jdk.internal.org.objectweb.asm.ClassReader;

/**
 * Loads and verifies the classes that the handler refers to, nearest first.
 *
 * <p>No class is initialised, so no code of the function's or its libraries' runs.
 */
final class ClassPreloader {
    /** These bound the memory that is spent on classes which no request may use. */
    private static final int MAX_CLASSES = 1500;
    private static final int MAX_CLASS_FILE_BYTES = 6 << 20;
    private static final int CONSTANT_CLASS = 7;
    private static final String SDK_SERVICES = Positions.AWS_SDK + "services.";

    private final FunctionLoader loader;
    /** The classes' names, in the order in which they were found. */
    private final List<String> found;

    ClassPreloader(FunctionLoader loader, List<String> roots) {
        this.loader = loader;
        found = new ArrayList<>(new LinkedHashSet<>(roots));
        Set<String> seen = new LinkedHashSet<>(found);
        int bytes = 0;
        for (int next = 0; next < found.size() && found.size() < MAX_CLASSES && bytes < MAX_CLASS_FILE_BYTES; next++) {
            String name = found.get(next);
            // A service's client refers to all of its hundreds of operations.
            byte[] classFile = name.startsWith(SDK_SERVICES) && name.endsWith("Client") ? null : read(name);
            if (classFile != null) {
                bytes += classFile.length;
                references(classFile).stream().filter(seen::add).forEach(found::add);
            }
        }
    }

    /** The names of the AWS SDK's request classes that were found. */
    List<String> requestClasses() {
        return found.stream().filter(name -> name.startsWith(SDK_SERVICES) && name.endsWith("Request")).toList();
    }

    void run(long deadline) {
        for (int next = 0; next < found.size() && Native.monotonicNanos() < deadline; next++) {
            try {
                // Asking for the constructors makes the JVM link the class.
                Class.forName(found.get(next), false, loader).getConstructors();
            } catch (ClassNotFoundException | LinkageError | SecurityException unusable) {
                // Libraries refer to optional ones. A request that needs the class gets this error itself.
            }
        }
    }

    /** Returns null for a class that is not the function's, such as one of the JDK's. */
    private byte[] read(String name) {
        URL resource = loader.findResource(name.replace('.', '/') + ".class");
        if (resource == null) {
            return null;
        }
        try (InputStream file = resource.openStream()) {
            return file.readAllBytes();
        } catch (IOException unreadable) {
            return null;
        }
    }

    private static List<String> references(byte[] classFile) {
        List<String> names = new ArrayList<>();
        try {
            ClassReader reader = new ClassReader(classFile);
            char[] buffer = new char[reader.getMaxStringLength()];
            for (int index = 1; index < reader.getItemCount(); index++) {
                int offset = reader.getItem(index);
                if (offset > 0 && reader.readByte(offset - 1) == CONSTANT_CLASS) {
                    names.add(reader.readUTF8(offset, buffer).replace('/', '.'));
                }
            }
        } catch (RuntimeException malformed) {
            // The JVM reports a class that it cannot read, if the function comes to need it.
        }
        return names;
    }
}
