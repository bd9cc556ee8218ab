"""S3 and SFTP servers on this machine's loopback."""

import os
import socket
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest


@contextmanager
def s3_server():
    """Yields its port. See `s3_settings`."""
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        yield server.get_host_and_port()[1]
    finally:
        server.stop()


def s3_settings(port):
    """With these, boto looks for no other host and no real credentials."""
    return {
        "MLFLOW_S3_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "only-for-tests",
        "AWS_SECRET_ACCESS_KEY": "only-for-tests",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


@contextmanager
def sftp_server(root, password):
    """Serves the folder `root`. Yields its port, its line for known_hosts, and its list of connections."""
    paramiko = pytest.importorskip("paramiko")
    key, connections = paramiko.ECDSAKey.generate(), []

    def on_path(action):
        def method(_, path, *rest):
            try:
                return action(Path(root, path.lstrip("/")), *rest)
            except OSError as error:
                return paramiko.SFTPServer.convert_errno(error.errno)

        return method

    def open_file(path, flags, _):
        handle = paramiko.SFTPHandle(flags)
        handle.readfile = handle.writefile = path.open("wb" if flags & os.O_CREAT else "rb")
        return handle

    class Files(paramiko.SFTPServerInterface):
        stat = lstat = on_path(lambda path: paramiko.SFTPAttributes.from_stat(path.stat()))
        mkdir = on_path(lambda path, _: path.mkdir() or paramiko.SFTP_OK)
        open = on_path(open_file)

    class Door(paramiko.ServerInterface):
        def check_auth_password(self, _, given):
            return paramiko.AUTH_SUCCESSFUL if given == password else paramiko.AUTH_FAILED

        def check_channel_request(self, *_):
            return paramiko.OPEN_SUCCEEDED

    def accept():
        with suppress(OSError):
            while True:
                connections.append(transport := paramiko.Transport(listener.accept()[0]))
                transport.add_server_key(key)
                transport.set_subsystem_handler("sftp", paramiko.SFTPServer, Files)
                transport.start_server(threading.Event(), Door())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield listener.getsockname()[1], f"127.0.0.1 {key.get_name()} {key.get_base64()}\n", connections
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            for transport in connections:
                transport.close()
