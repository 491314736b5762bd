# requires: paramiko==5.1.0
import socket
import threading

import paramiko

host_key = paramiko.ECDSAKey.generate()
user_key = paramiko.ECDSAKey.generate()


class Server(paramiko.ServerInterface):
    def check_auth_publickey(self, username, key):
        return paramiko.AUTH_SUCCESSFUL if key == user_key else paramiko.AUTH_FAILED


def handler(event, context):
    near, far = socket.socketpair()
    with paramiko.Transport(far) as server, paramiko.Transport(near) as client:
        server.add_server_key(host_key)
        server.start_server(threading.Event(), Server())
        client.connect(hostkey=host_key, username="orders", pkey=user_key)
        return {
            "same": [client.is_authenticated(), client.get_username(), client.local_cipher],
            "fresh": [client.session_id.hex()],
        }
