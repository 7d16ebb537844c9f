"""Uploads that stop after their headers."""


def begin_upload(server, path, key, length=1000):
    """Send only the headers, and return the stream that the answer will come on."""
    with server.connect() as connection:
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key}\r\n"
        connection.sendall(f"{head}Content-Length: {length}\r\n\r\n".encode())
        return connection.makefile("rb")


def status_of(answer):
    with answer:
        return int(answer.readline().split()[1])
