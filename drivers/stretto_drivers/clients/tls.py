"""The certificate authorities that a process trusts: the system's, or SSL_CERT_FILE or SSL_CERT_DIR."""

import ssl
import threading

import cachetools
import httpx2


@cachetools.cached({}, condition=threading.Condition())
def tls_context() -> ssl.SSLContext:
    # Loading the certificates is nearly all that a new client costs, so one thread does it for all.
    return httpx2.create_ssl_context()
