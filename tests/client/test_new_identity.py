"""What an account keeps when `register --replace` gives it a new identity."""

from ecmsg.client import Account


def test_mail_from_the_old_identitys_tokens_still_names_their_owner(relay, alice):
    Account.send_with_token(alice.create_token("ci", ["alice"]).token, "alice", "it failed")
    relay.read(alice)
    for _ in range(2):
        alice.close()
        relay.remove("alice")
        alice = relay.register("alice", replace=True)
        assert [m.token_of for m in alice.history() if m.kind == "text"] == ["alice"]
        assert {c.name: c.token_of for c in alice.contacts()} == {"alice.ci": "alice"}
