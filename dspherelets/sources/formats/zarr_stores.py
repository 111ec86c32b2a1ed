"""Find the selected arrays in a Zarr store: a folder, a zip file or an open node.

A store may be plain, or follow the conventions of xarray, AnnData or OME.
"""

import warnings
import zipfile
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import zarr
from fsspec import AbstractFileSystem
from fsspec.implementations.zip import ZipFileSystem

from dspherelets.exceptions import InputError
from dspherelets.locations.paths import public_name, store_name, zarr_store
from dspherelets.sources.fields import Contents, Field
from dspherelets.sources.formats import anndata
from dspherelets.sources.formats.zarr_arrays import RECTILINEAR, field_of
from dspherelets.sources.formats.zarr_checks import PatientStore
from dspherelets.sources.layout import Layout
from dspherelets.sources.readers import ZARR_MARKS, is_zarr_folder
from dspherelets.sources.selecting.choosing import (
    choose_variables,
    lone_array,
    names_asked,
    split_coordinates,
)
from dspherelets.sources.selecting.selection import Selection
from dspherelets.sources.wording import first_line, listed, not_found


def read_file(
    system: AbstractFileSystem, path: str, selection: Selection, like: Layout | None
) -> Contents:
    """Return the selected contents of a store."""
    if is_zarr_folder(system, path):
        return _read_store(zarr_store(system, path), selection, like)
    return _read_archive(system, path, selection, like)


class _Archive(ZipFileSystem):
    """A zip file on any file system, which is opened anew wherever it is unpickled."""

    def __init__(self, system: AbstractFileSystem, path: str) -> None:
        super().__init__(system.open(path, "rb"))

    def _open(self, path: str, *arguments: Any, **options: Any) -> Any:
        try:
            return super()._open(path, *arguments, **options)
        except KeyError as error:  # As older releases of fsspec report an absent file.
            raise FileNotFoundError(path) from error

    def ls(self, path: str, detail: bool = True, **options: Any) -> list[Any]:
        # Zarr starts its paths with a slash here, and expects names that start like the path.
        entries = super().ls(path.strip("/"), detail, **options)
        return entries if detail or not path.startswith("/") else [f"/{name}" for name in entries]


def _read_archive(
    system: AbstractFileSystem, path: str, selection: Selection, like: Layout | None
) -> Contents:
    name = public_name(system.unstrip_protocol(path))
    try:
        archive = _Archive(system, path)
    except zipfile.BadZipFile as error:
        raise InputError(f"{name} is a damaged or unfinished zip file. Copy it again.") from error
    members = archive.zip.namelist()
    roots = [m.rpartition("/")[0] for m in members if m.rpartition("/")[2] in ZARR_MARKS]
    if not roots:
        raise InputError(f"{name} holds {listed(members, 4)}, but no Zarr store. Unzip it first.")
    # `zip -r` puts the store in a folder, which `group` may or may not spell out.
    top = min(roots, key=len)
    if top and f"{selection.group}/".startswith(f"{top}/"):
        selection = replace(selection, group=str(selection.group).removeprefix(top))
    elif others := [root for root in roots if top and not f"{root}/".startswith(f"{top}/")]:
        raise InputError(f"{name} holds several stores, such as {top} and {others[0]}. Unzip it.")
    return _read_store(zarr_store(archive, ""), selection, like, top)


def read_object(node: Any, selection: Selection, like: Layout | None) -> Contents:
    """Return the contents of an open Zarr array or group."""
    contents = _read_store(node.store, selection, like, node.path)
    return replace(contents, location=store_name(node.store))


def _read_store(store: Any, selection: Selection, like: Layout | None, path: str = "") -> Contents:
    """Return the selected contents of the array or group at `path`."""
    root = _open(PatientStore(store), path)
    if root is None:
        raise InputError("The input is not a Zarr store: it has no zarr.json, .zgroup or .zarray.")
    if isinstance(root, zarr.Array):
        return lone_array(field_of(None, root), selection)
    node = _find(root, selection, like)
    if isinstance(node, zarr.Array):
        raise InputError(f"{selection.group} is an array; name it with `variables`, not `group`.")
    group = node.path.removeprefix(root.path).strip("/")
    steps = group.split("/") if group else []
    parents = (root["/".join(steps[:n])] if n else root for n in range(len(steps) + 1))
    owner = node if anndata.sparse_format(node) else next(filter(anndata.is_root, parents), None)
    if owner is not None:
        inside = node.path.removeprefix(owner.path).strip("/")
        annotated = anndata.Annotated(owner, field_of, partial(nullcontext, owner))
        contents = annotated.read(inside, selection, like)
    elif image := _image(node):
        contents = _read_image(node, image, selection, like)
    else:
        named = node.attrs.get("coordinates", "")
        variables, coords = split_coordinates(_fields(node, selection, like), named)
        contents = choose_variables(variables, coords, selection, like)
    return replace(contents, group=group)


def _open(store: Any, path: str) -> Any:
    """Open a node by its own metadata: a consolidated copy may date from before an append."""
    others = (zarr.errors.NodeTypeValidationError, zarr.errors.ContainsGroupError)
    try:
        with suppress(FileNotFoundError, *others):
            return zarr.open_array(store, path=path, mode="r")
        return zarr.open_group(store, path=path, mode="r", use_consolidated=False)
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError) as error:
        raise _unreadable(f"The Zarr metadata of {path or 'the input'}", error) from error


def _unreadable(what: str, error: Exception) -> InputError:
    is_uneven = "rectilinear" in str(error).lower()
    return InputError(RECTILINEAR if is_uneven else f"{what} cannot be read: {first_line(error)}.")


def _child(group: Any, name: str) -> Any:
    if {".", ".."} & set(name.split("/")):
        return None
    return _open(group.store, f"{group.path}/{name}".strip("/"))


def _members(group: Any) -> dict[str, Any]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Object at .* is not recognized")
        try:
            members = dict(group.members())
        except (ValueError, KeyError, TypeError) as error:
            raise _unreadable("Some Zarr metadata", error) from error
        if not members:
            # A web server lists nothing. Consolidated metadata then at least has the names.
            names = zarr.open_group(group.store, path=group.path, mode="r").keys()
            members = {name: node for name in names if (node := _child(group, name)) is not None}
    return dict(sorted(members.items()))


def _find(root: Any, selection: Selection, like: Layout | None) -> Any:
    """Return the group asked for, else the fit's, else the only one that holds arrays."""
    if selection.group:
        if (node := _child(root, selection.group)) is None:
            groups = [name for name, n in root.members(None) if isinstance(n, zarr.Group)]
            raise not_found("group", selection.group, sorted(groups), "group")
        return node
    if selection.group is None and like and like.group:
        node = _child(root, like.group)
        if isinstance(node, zarr.Group):
            return node
    node = root
    while not anndata.is_root(node) and not _image(node):
        members = _members(node)
        if "bioformats2raw.layout" in _ome(node):
            members.pop("OME", None)  # It describes the images beside it.
        named = any(isinstance(_child(node, n), zarr.Array) for n in selection.variables or ())
        if named or not members or any(isinstance(m, zarr.Array) for m in members.values()):
            break
        if len(members) > 1:
            paths = [m.path.removeprefix(root.path).strip("/") for m in members.values()]
            raise InputError(f"The input has several groups: {listed(paths)}. Choose with `group`.")
        (node,) = members.values()
    return node


def _fields(group: Any, selection: Selection, like: Layout | None) -> dict[str, Field]:
    members = _members(group)
    asked = [
        *(selection.variables or (like and like.variables) or ()),
        *names_asked(selection, like),
    ]
    # Paths into subgroups, and arrays that a listing cannot show.
    members |= {name: _child(group, name) for name in asked if name and name not in members}
    return {n: field_of(n, node) for n, node in members.items() if isinstance(node, zarr.Array)}


def _ome(group: Any) -> Any:
    """Return the attributes of OME-Zarr, which since version 0.5 has them under one key."""
    return inner if isinstance(inner := group.attrs.get("ome"), dict) else group.attrs


def _image(group: Any) -> dict[str, Any] | None:
    """Return the description of an OME-Zarr image, if the group is one."""
    scales = _ome(group).get("multiscales")
    image = scales[0] if isinstance(scales, list) and scales else None
    if not isinstance(image, dict) or not image.get("datasets"):
        return None
    if "axes" in image:
        return image
    # Until version 0.3 every image had these five axes, and did not name them.
    level = _child(group, image["datasets"][0]["path"])
    return {**image, "axes": list("tczyx")} if getattr(level, "ndim", 0) == 5 else None


def _read_image(
    group: Any, image: dict[str, Any], selection: Selection, like: Layout | None
) -> Contents:
    """Take pixels as samples and channels as features, at full resolution unless asked."""
    axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in image["axes"]]
    dims = tuple(axis["name"] for axis in axes)
    channels = [a["name"] for a in axes if a.get("type") == "channel" or a["name"] == "c"]
    paths = [level["path"] for level in image["datasets"]]
    levels = {
        path: replace(field_of(path, array), dims=dims)
        for path in paths
        if (array := _child(group, path)) is not None
    }
    if not selection.variables and not (like and set(like.variables or ()) & set(levels)):
        selection = replace(selection, variables=(paths[0],))
    # Channels' names label the features, if each has its own.
    names = [channel.get("label") for channel in _ome(group).get("omero", {}).get("channels", ())]
    is_named = channels and names and all(names) and len(set(names)) == len(names)
    coords = {"channel_name": Field("channel_name", np.array(names, object), tuple(channels[:1]))}
    contents = choose_variables(levels, coords if is_named else {}, selection, like)
    samples = tuple(dim for dim in dims if dim not in channels)
    return replace(contents, sample_dims=samples if channels else None)
