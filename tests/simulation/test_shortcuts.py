import pytest

from ecmsg.curves import PrivateKey, get_curve
from ecmsg.errors import InvalidSignature
from tests.simulation import shortcuts


def test_the_shortcuts_agree_with_our_own_code():
    ours, theirs = (PrivateKey.generate(get_curve(shortcuts.CURVE)) for _ in range(2))
    public, secret, signature = ours.public_key, ours.exchange(theirs.public_key), ours.sign(b"a")
    with shortcuts.taken():
        assert PrivateKey.from_scalar(ours.curve, ours.export_scalar()).public_key == public
        assert theirs.exchange(public) == secret
        public.verify(signature, b"a")
        with pytest.raises(InvalidSignature):
            public.verify_digest(signature, bytes(64), "sha512")
        signature = ours.sign(b"b")
    public.verify(signature, b"b")
