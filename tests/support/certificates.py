"""A private CA, with certificates for a server on loopback and for a client."""

import trustme


class Certificates:
    def __init__(self, directory, server_names=("127.0.0.1",)):
        authority = trustme.CA()
        self.ca, self.server, self.client = (directory / f"{name}.pem" for name in ("ca", "server", "client"))
        authority.cert_pem.write_to_path(self.ca)
        authority.issue_cert(*server_names).private_key_and_cert_chain_pem.write_to_path(self.server)
        authority.issue_cert("shop.test").private_key_and_cert_chain_pem.write_to_path(self.client)

    def server_options(self, port, client_certificates=False):
        return (
            *("--tls-port", str(port), "--tls-ca-cert-file", str(self.ca)),
            *("--tls-cert-file", str(self.server), "--tls-key-file", str(self.server)),
            *("--tls-auth-clients", "yes" if client_certificates else "no"),
        )
