"""AES-GCM encryption of data at rest. A key is any high-entropy string."""

import hashlib
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from steproute_services.common.errors import build_unavailable_error

NONCE_BYTES = 12


def encrypt_bytes(key: str, plaintext: bytes) -> bytes:
    """Return a random nonce followed by the ciphertext of `plaintext`."""
    nonce = os.urandom(NONCE_BYTES)
    return nonce + _create_cipher(key).encrypt(nonce, plaintext, None)


def decrypt_bytes(key: str, ciphertext: bytes) -> bytes | None:
    """Return the plaintext, or `None` if `key` is wrong or `ciphertext` is corrupt."""
    try:
        return _create_cipher(key).decrypt(ciphertext[:NONCE_BYTES], ciphertext[NONCE_BYTES:], None)
    except InvalidTag, ValueError:
        return None


def encrypt_credential(sealing_key: str, credential: str) -> bytes:
    """Encrypt `credential`; raise UNAVAILABLE if `sealing_key` is empty. The result differs on every call."""
    return encrypt_bytes(_require_key(sealing_key), credential.encode())


def decrypt_credential(sealing_key: str, ciphertext: bytes) -> str:
    """Decrypt a provider credential. Raise UNAVAILABLE if `sealing_key` is empty or wrong."""
    credential = decrypt_bytes(_require_key(sealing_key), ciphertext)
    if credential is None:
        raise build_unavailable_error("The credential was encrypted with another sealing key; enter it again.")
    return credential.decode()


def _require_key(sealing_key: str) -> str:
    if not sealing_key:
        raise build_unavailable_error("No sealing key is set, so provider credentials cannot be stored or read.")
    return sealing_key


def _create_cipher(key: str) -> AESGCM:
    return AESGCM(hashlib.sha256(key.encode()).digest())
