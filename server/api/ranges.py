"""Conditional and partial requests, as RFC 9110 has them."""

import re
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Header, HTTPException

_RANGE = re.compile(r"bytes=([0-9]{0,18})-([0-9]{0,18})")


@dataclass(frozen=True)
class Conditions:
    byte_range: str = ""
    if_range: str | None = None
    if_none_match: str = ""

    def is_cached(self, etag: str) -> bool:
        return etag.removeprefix("W/") in self.if_none_match or self.if_none_match == "*"

    def span(self, etag: str, size: int) -> range | None:
        """One range of bytes. A server may answer any other kind with the whole file."""
        found = self.if_range in (None, etag) and _RANGE.fullmatch(self.byte_range.strip())
        first, last = found.groups() if found else ("", "")
        if not (first or last) or (first and last and int(last) < int(first)):
            return None
        if first:
            span = range(int(first), min(int(last) + 1, size) if last else size)
        else:
            span = range(max(size - int(last), 0), size)
        if not span:
            unsatisfied = {"Content-Range": f"bytes */{size}"}
            raise HTTPException(416, f"the file has only {size} bytes", unsatisfied)
        return span


def length_headers(span: range | None, size: int) -> dict[str, str]:
    if span is None:
        return {"Content-Length": str(size)}
    part = f"bytes {span.start}-{span.stop - 1}/{size}"
    return {"Content-Length": str(len(span)), "Content-Range": part}


async def _conditions(
    byte_range: Annotated[str, Header(alias="range")] = "",
    if_range: Annotated[str | None, Header()] = None,
    if_none_match: Annotated[str, Header()] = "",
) -> Conditions:
    return Conditions(byte_range, if_range, if_none_match)


RequestConditions = Annotated[Conditions, Depends(_conditions)]
