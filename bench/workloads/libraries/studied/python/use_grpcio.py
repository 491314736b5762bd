# requires: grpcio==1.86.1
from concurrent.futures import ThreadPoolExecutor

import grpc

greeter = grpc.method_handlers_generic_handler(
    "shop.Greeter",
    {"Greet": grpc.unary_unary_rpc_method_handler(lambda name, _context: b"Hello, " + name)},
)


def handler(event, context):
    with ThreadPoolExecutor(max_workers=2) as workers:
        server = grpc.server(workers, handlers=[greeter])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
                reply = channel.unary_unary("/shop.Greeter/Greet")(b"Ada", timeout=10)
        finally:
            server.stop(None).wait()
    return {"same": reply.decode()}
