package fcfaas.patch;

import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import jdk.internal.misc.LauncherHooks;
import jdk.internal.org.objectweb.asm.ClassReader;
import jdk.internal.org.objectweb.asm.ClassVisitor;
import jdk.internal.org.objectweb.asm.ClassWriter;
import jdk.internal.org.objectweb.asm.Label;
import jdk.internal.org.objectweb.asm.MethodVisitor;
import jdk.internal.org.objectweb.asm.Opcodes;
import jdk.internal.org.objectweb.asm.Type;

/**
 * Adds a call of one of the {@link LauncherHooks} to some methods of a class.
 *
 * @param methods the start of the methods' name and descriptor, such as {@code next(I)}
 * @param callee for {@link Place#AFTER_CALL}, the name of the method whose result is replaced
 * @param slots the local variables that the hook is given, of which 0 is {@code this}
 */
public record Patch(String methods, Place place, String callee, String hook, int... slots) {
    private static final String HOOKS = Type.getInternalName(LauncherHooks.class);
    /** The newest version of its interface that the JDK's copy of ASM has. */
    private static final int ASM = (Runtime.version().feature() < 21 ? 8 : 9) << 16;

    /** Where the call goes. */
    public enum Place {
        /** At the entry. Any result of the hook replaces the last of its slots. */
        AT_ENTRY,
        /** At the entry. The method returns at once if the hook returns true or an object. */
        INSTEAD,
        /** Before each return. The hook is given any result, and returns the one to use. */
        AT_RETURN,
        AFTER_CALL
    }

    public static Patch atEntry(String methods, String hook, int... slots) {
        return new Patch(methods, Place.AT_ENTRY, null, hook, slots);
    }

    public static Patch instead(String methods, String hook, int... slots) {
        return new Patch(methods, Place.INSTEAD, null, hook, slots);
    }

    public static Patch atReturn(String methods, String hook, int... slots) {
        return new Patch(methods, Place.AT_RETURN, null, hook, slots);
    }

    public static Patch afterCall(String callee, String hook) {
        return new Patch("", Place.AFTER_CALL, callee, hook);
    }

    /**
     * Returns the class file with the patches.
     *
     * @throws IllegalArgumentException if a patch finds no place, or the file cannot be read
     */
    public static byte[] apply(byte[] classFile, List<Patch> patches) {
        Set<Patch> applied = new HashSet<>();
        ClassWriter writer = new ClassWriter(ClassWriter.COMPUTE_MAXS);
        ClassReader reader = new ClassReader(classFile);
        ClassVisitor patcher = new ClassVisitor(ASM, writer) {
            @Override
            public MethodVisitor visitMethod(
                    int access, String name, String descriptor, String signature, String[] thrown) {
                MethodVisitor method = super.visitMethod(access, name, descriptor, signature, thrown);
                for (Patch patch : patches) {
                    if ((name + descriptor).startsWith(patch.methods)) {
                        method = new Inserter(method, patch, applied);
                    }
                }
                return method;
            }
        };
        reader.accept(patcher, 0);
        List<Patch> missed = new ArrayList<>(patches);
        missed.removeAll(applied);
        if (!missed.isEmpty()) {
            throw new IllegalArgumentException(reader.getClassName() + " has no place for " + missed);
        }
        return writer.toByteArray();
    }

    private Method hookMethod() {
        for (Method method : LauncherHooks.class.getDeclaredMethods()) {
            if (method.getName().equals(hook)) {
                return method;
            }
        }
        throw new IllegalArgumentException("there is no hook " + hook);
    }

    private static final class Inserter extends MethodVisitor {
        private final Patch patch;
        private final Set<Patch> applied;
        private final Type hookType;

        Inserter(MethodVisitor next, Patch patch, Set<Patch> applied) {
            super(ASM, next);
            this.patch = patch;
            this.applied = applied;
            this.hookType = Type.getType(patch.hookMethod());
        }

        @Override
        public void visitCode() {
            mv.visitCode();
            if (patch.place == Place.AT_ENTRY) {
                callHook();
                Type result = hookType.getReturnType();
                if (!result.equals(Type.VOID_TYPE)) {
                    mv.visitVarInsn(result.getOpcode(Opcodes.ISTORE), patch.slots[patch.slots.length - 1]);
                }
            } else if (patch.place == Place.INSTEAD) {
                callHook();
                returnIfAnswered();
            }
        }

        @Override
        public void visitInsn(int opcode) {
            if (patch.place == Place.AT_RETURN && opcode >= Opcodes.IRETURN && opcode <= Opcodes.RETURN) {
                callHook();
            }
            mv.visitInsn(opcode);
        }

        @Override
        public void visitMethodInsn(int opcode, String owner, String name, String type, boolean isInterface) {
            mv.visitMethodInsn(opcode, owner, name, type, isInterface);
            if (name.equals(patch.callee)) {
                callHook();
            }
        }

        private void callHook() {
            Type[] parameters = hookType.getArgumentTypes();
            mv.visitFieldInsn(Opcodes.GETSTATIC, HOOKS, "current", "L" + HOOKS + ";");
            // A parameter that no slot fills is the result on the stack, which the hooks go under.
            if (parameters.length > patch.slots.length && parameters[0].getSize() == 2) {
                mv.visitInsn(Opcodes.DUP_X2);
                mv.visitInsn(Opcodes.POP);
            } else if (parameters.length > patch.slots.length) {
                mv.visitInsn(Opcodes.SWAP);
            }
            for (int index = 0; index < patch.slots.length; index++) {
                mv.visitVarInsn(parameters[index].getOpcode(Opcodes.ILOAD), patch.slots[index]);
            }
            mv.visitMethodInsn(Opcodes.INVOKEVIRTUAL, HOOKS, patch.hook, hookType.getDescriptor(), false);
            applied.add(patch);
        }

        private void returnIfAnswered() {
            Label unanswered = new Label();
            Type answer = hookType.getReturnType();
            if (answer.equals(Type.BOOLEAN_TYPE)) {
                mv.visitJumpInsn(Opcodes.IFEQ, unanswered);
                mv.visitInsn(Opcodes.RETURN);
                mv.visitLabel(unanswered);
                mv.visitFrame(Opcodes.F_SAME, 0, null, 0, null);
                // The method's own first instruction may have a frame too.
                mv.visitInsn(Opcodes.NOP);
            } else {
                mv.visitInsn(Opcodes.DUP);
                mv.visitJumpInsn(Opcodes.IFNULL, unanswered);
                mv.visitInsn(Opcodes.ARETURN);
                mv.visitLabel(unanswered);
                mv.visitFrame(Opcodes.F_SAME1, 0, null, 1, new Object[] {answer.getInternalName()});
                mv.visitInsn(Opcodes.POP);
            }
        }
    }
}
