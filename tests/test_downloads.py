"""Downloads, from servers on loopback."""

import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme


@pytest.fixture
def serve():
    """`serve(reply)` gives the port of a server that sends `reply` once, and then stays silent."""
    finished = threading.Event()

    def answer(listener, reply, tls):
        try:
            with listener:
                connection, _ = listener.accept()
            with tls.wrap_socket(connection, server_side=True) if tls else connection as stream:
                stream.recv(4096)
                stream.sendall(reply)
                finished.wait(90)
        except OSError:
            pass  # The client has refused the certificate.

    def start(reply, tls=None):
        listener = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=answer, args=(listener, reply, tls), daemon=True).start()
        return listener.getsockname()[1]

    yield start
    finished.set()


def download_fails(autoenc, url, says, **env):
    env |= {"AUTOENC_DATA": "cache", "AUTOENC_MNIST_URL": url}
    port = url.rpartition(":")[2]
    autoenc.fails(f"fit mnist --out m{port} -q", env=env, says=says)


def test_the_systems_certificates_are_trusted_and_no_others(autoenc, serve):
    authority = trustme.CA()
    authority.cert_pem.write_to_path("own.pem")
    trustme.CA().cert_pem.write_to_path("other.pem")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    reply = b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello"
    # Only a body that has arrived can be found to have the checksum of "hello".
    for roots, says in [("own.pem", "its checksum is 2cf24dba"), ("other.pem", "certificate")]:
        download_fails(autoenc, f"https://127.0.0.1:{serve(reply, tls)}", says, SSL_CERT_FILE=roots)


def test_a_stalled_server_is_given_up(autoenc, serve):
    replies = [b"", b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nthe start"]
    urls = [f"http://127.0.0.1:{serve(reply)}" for reply in replies]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda url: download_fails(autoenc, url, "timeout"), urls))
