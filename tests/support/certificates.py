"""Self-signed certificates for servers on loopback."""

import subprocess


def write_certificate(folder, name):
    """Writes NAME.crt and NAME.key, and returns their paths."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    command += " -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command += f" -keyout {name}.key -out {name}.crt"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / f"{name}.crt", folder / f"{name}.key"
