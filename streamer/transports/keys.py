"""ZeroMQ authentication. The side that binds is the CURVE server, and accepts only the keys in its allowlist."""

import os
from dataclasses import dataclass
from pathlib import Path

import zmq
import zmq.auth
from zmq.utils import z85

from streamer.errors import InputError

_MAX_CERTIFICATE_BYTES = 1 << 16


def create_key_files(base_path: Path) -> tuple[Path, Path]:
    """Write `base_path` plus .key and .key_secret, readable only by their owner, and return the two paths."""
    public_path, secret_path = (base_path.parent / f"{base_path.name}{suffix}" for suffix in (".key", ".key_secret"))
    previous_umask = os.umask(0o077)
    try:
        zmq.auth.create_certificates(base_path.parent, base_path.name)
    finally:
        os.umask(previous_umask)
    return public_path, secret_path


@dataclass(frozen=True)
class ZmqCredentials:
    """Holds only paths. Keys are read when a socket needs them, so that no key can appear in a log."""

    key: Path | None = None
    allow: tuple[Path, ...] = ()
    server_key: Path | None = None
    insecure: bool = False

    def __post_init__(self) -> None:
        if (self.key is None) != (not self.allow and self.server_key is None):
            raise InputError("use --key together with --allow when binding, or with --server-key when connecting")

    def load_key_pair(self) -> tuple[bytes, bytes]:
        """Return this side's public and secret keys."""
        assert self.key is not None
        public_key, secret_key = _load_certificate(self.key)
        if secret_key is None:
            raise InputError(f"{self.key} contains no secret key: --key must be the .key_secret file")
        return public_key, secret_key

    def load_allowlist(self) -> KeyAllowlist:
        files = [file for path in self.allow for file in (sorted(path.glob("*.key")) if path.is_dir() else [path])]
        if not files:
            raise InputError(f"--allow: no .key file in {', '.join(map(str, self.allow))}, so no client could connect")
        return KeyAllowlist(frozenset(map(load_public_key, files)))


@dataclass(frozen=True, repr=False)
class KeyAllowlist:
    """A credentials provider for pyzmq's authenticator, which calls `callback` with each client's public key."""

    keys: frozenset[bytes]

    def callback(self, domain: str, key: bytes) -> bool:
        return key in self.keys


def load_public_key(path: Path) -> bytes:
    return _load_certificate(path)[0]


def _load_certificate(path: Path) -> tuple[bytes, bytes | None]:
    if not path.is_file():
        raise InputError(f"{path}: no such key file; create one with `streamer keys`")
    try:
        if path.stat().st_size <= _MAX_CERTIFICATE_BYTES:
            public_key, secret_key = zmq.auth.load_certificate(path)
            if len(z85.decode(public_key)) == len(z85.decode(secret_key or public_key)) == 32:
                return public_key, secret_key
    except ValueError, KeyError, IndexError, OverflowError:
        pass
    raise InputError(f"{path}: not a key file; create one with `streamer keys`")
