import pytest
from cryptography import x509

from tests.deploy.programs import DEPLOY, run_command

pytestmark = pytest.mark.slow


def test_ip_addresses_become_ip_subject_alternative_names(tmp_path):
    """TLS clients do not match an IP address against a certificate's DNS names."""
    run_command(DEPLOY / "make-secrets.sh", tmp_path / "secrets", "lab1.example", "192.0.2.7", "2001:db8::7")
    certificate = x509.load_pem_x509_certificate((tmp_path / "secrets/scorer/tls.crt").read_bytes())
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert names.get_values_for_type(x509.DNSName) == ["phenosift-scorer", "localhost", "lab1.example"]
    assert [str(address) for address in names.get_values_for_type(x509.IPAddress)] == [
        "192.0.2.7",
        "2001:db8::7",
    ]
