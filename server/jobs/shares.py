"""How owners share a limited number of places."""

from collections.abc import Collection


def has_place(owner: str, holders: Collection[str], limit: int) -> bool:
    """`holders` names the owner of each place that is taken.

    One owner alone may take them all. Nothing can be taken back from it, so the others may then
    pass the limit, each up to an even share.
    """
    share = max(limit // len({owner, *holders}), 1)
    return len(holders) < limit or sum(holder == owner for holder in holders) < share
