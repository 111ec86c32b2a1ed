"""Put a new result in the place of an old one, so that one of them is whole at every moment.

The new groups are written to a staging folder. One write of the header, with the status `moving`,
then makes them the result. Until they have all been moved, readers find them where they are.
"""

from dspherelets.store.folder import Folder
from dspherelets.store.header import COMPLETE, MOVING, WORK, Header, write_header
from dspherelets.store.lease import Claim


def staging(header: Header) -> str:
    """Return where a job keeps its groups while an older result stands."""
    return f"{WORK}/{header['job']}/new"


def home_of(folder: Folder, header: Header, group: str) -> Folder:
    """Return the folder that holds a group of a finished result."""
    is_staged = header["status"] == MOVING and group in folder.names(staging(header))
    return folder.below(staging(header)) if is_staged else folder


def replace_result(claim: Claim, header: Header, old_groups: list[str]) -> None:
    """Make the staged groups the result, with this header."""
    header = header | {"status": MOVING, "replaces": old_groups}
    claim.check()
    write_header(claim.folder, header)
    finish_moving(claim, header)


def finish_moving(claim: Claim, header: Header) -> None:
    """Move what is still staged to its place. This can be stopped and done again at any point."""
    folder = claim.folder
    remove_groups(claim, set(header["replaces"]) - set(header["groups"]))
    for group in folder.names(staging(header)):
        claim.check()
        folder.promote(f"{staging(header)}/{group}", group)
    claim.check()
    write_header(
        folder, {k: v for k, v in header.items() if k != "replaces"} | {"status": COMPLETE}
    )


def remove_groups(claim: Claim, groups: set[str]) -> None:
    """Delete groups. Only names that are really there count, so none points outside the store."""
    for group in groups.intersection(claim.folder.contents()):
        claim.check()
        claim.folder.remove(group)
