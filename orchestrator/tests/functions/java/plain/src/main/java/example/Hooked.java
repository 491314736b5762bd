package example;

import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import org.crac.Context;
import org.crac.Core;
import org.crac.Resource;

/** Returns the calls of its CRaC hooks, and an id that the last of them drew. */
public class Hooked {
    private final List<String> calls = new ArrayList<>();
    private final List<Resource> hooks = List.of(new Hook("a"), new Hook("b"));
    private String id = "";

    private class Hook implements Resource {
        private final String name;

        Hook(String name) {
            this.name = name;
        }

        @Override
        public void beforeCheckpoint(Context<? extends Resource> context) {
            calls.add("before " + name);
        }

        @Override
        public void afterRestore(Context<? extends Resource> context) {
            calls.add("after " + name);
            id = UUID.randomUUID() + " " + Math.random();
        }
    }

    public Hooked() {
        hooks.forEach(Core.getGlobalContext()::register);
    }

    public List<Object> handle() {
        return List.of(calls, id);
    }
}
