# requires: redis==8.2.1
import redis

client = redis.Redis(host="127.0.0.1", port=6379, decode_responses=True)
take = client.register_script("return redis.call('DECRBY', KEYS[1], ARGV[1])")


def handler(event, context):
    with client.pipeline() as pipe:
        pipe.hset("cart:42", mapping={"tea": 2, "milk": 1}).expire("cart:42", 3600)
        pipe.zadd("popular", {"tea": 1}, incr=True)
        commands = [repr(args) for args, _options in pipe.command_stack]
    return {"same": {"commands": commands, "script": take.sha}}
