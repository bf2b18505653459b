"""Findings about the archive, the envelope and the tree: are these the signed bytes?"""

from bundlekit._findings.findings import Code

_FETCH_AGAIN = "Download or copy it again, and compare it with its .sha256 file."
_REPACK = "Do not extract it. Ask the vendor for an archive made by `bundlekit pack`."
_ORIGINAL = "Verify the archive as you received it. If this is your own bundle and the change is meant, sign it again."

ARCHIVE_UNRECOGNIZED = Code(
    "archive.unrecognized",
    "error",
    "The file is not a tar (plain, gzip or zstd) or a zip, or it uses a feature that a bundle may not.",
    "Give the bundle's folder, or the .tar.zst or .zip that `bundlekit pack` wrote.",
)
ARCHIVE_TRUNCATED = Code("archive.truncated", "error", "The archive stops before its end.", _FETCH_AGAIN)
ARCHIVE_CORRUPT = Code(
    "archive.corrupt", "error", "A header, checksum or compressed block of the archive is damaged.", _FETCH_AGAIN
)
ARCHIVE_TRAILING_DATA = Code(
    "archive.trailing-data",
    "error",
    "The archive holds bytes outside its members, which another tool might extract.",
    _REPACK,
)
ARCHIVE_UNSAFE_PATH = Code(
    "archive.unsafe-path",
    "error",
    "A name, link or special file could reach outside the bundle, or be read differently by different tools.",
    "Vendor: rename or remove it, or add it to the manifest's `exclude`. Buyer: do not extract this bundle.",
)
ARCHIVE_DUPLICATE_ENTRY = Code(
    "archive.duplicate-entry",
    "error",
    "One path is there twice, perhaps in two Unicode spellings, so one copy would replace the other.",
    "Vendor: keep one of them. Buyer: do not extract this bundle.",
)

PROVENANCE_MISSING = Code(
    "provenance.missing",
    "error",
    "PROVENANCE.files or PROVENANCE.json is absent, so there is no record of what was signed.",
    "The vendor signs the folder with `bundlekit sign DIR --key KEY`.",
)
PROVENANCE_MALFORMED = Code(
    "provenance.malformed", "error", "The listing or the statement breaks the format's rules.", _ORIGINAL
)
PROVENANCE_UNSUPPORTED_VERSION = Code(
    "provenance.unsupported-version",
    "error",
    "The bundle uses a format or a version that this bundlekit does not know.",
    "Upgrade bundlekit.",
)
PROVENANCE_MISMATCH = Code(
    "provenance.mismatch",
    "error",
    "The signed statement disagrees with the listing, the manifest or the files.",
    _ORIGINAL,
)

SIGNATURE_MISSING = Code(
    "signature.missing",
    "error",
    "PROVENANCE.sig is absent or holds no signature.",
    "The vendor signs the folder with `bundlekit sign DIR --key KEY`.",
)
SIGNATURE_INVALID = Code(
    "signature.invalid", "error", "The signature is damaged, or is not for this PROVENANCE.json.", _ORIGINAL
)
SIGNATURE_UNTRUSTED = Code(
    "signature.untrusted",
    "error",
    "No key that you trust signed this bundle.",
    "Get the vendor's public key by a route that you trust, never from the delivery, and pass it with --trust.",
)
SIGNATURE_EXPIRED = Code(
    "signature.expired",
    "error",
    "By this machine's clock, the signer's key is outside the period that your trust file gives it.",
    "Ask the vendor to sign with a current key, or change valid-before or valid-after in your trust file.",
)
SIGNATURE_REVOKED = Code(
    "signature.revoked",
    "error",
    "The signer's key is revoked by your policy or a trust file, whatever signing time the bundle declares.",
    "Ask the signer to sign again with a key that you trust.",
)
SIGNATURE_UNCHECKED = Code(
    "signature.unchecked",
    "note",
    "No trusted key was given, so anyone could have made this bundle.",
    "Pass the vendor's public key with --trust.",
    incomplete=True,
)
SIGNATURE_DROPPED = Code(
    "signature.dropped",
    "note",
    "The folder has changed since another key signed it, so that signature no longer applies.",
    "Have the other signer run `bundlekit sign` again.",
)

TREE_FILE_MODIFIED = Code("tree.file-modified", "error", "A file or link differs from the signed one.", _ORIGINAL)
TREE_FILE_MISSING = Code("tree.file-missing", "error", "A signed file or link is absent.", _ORIGINAL)
TREE_FILE_UNEXPECTED = Code(
    "tree.file-unexpected", "error", "A file, link or empty folder is there that was not signed.", _ORIGINAL
)
TREE_MODE_CHANGED = Code(
    "tree.mode-changed",
    "warning",
    "A file has the signed bytes, but has gained or lost its executable bit.",
    "`bundlekit unpack` writes the signed mode.",
)
TREE_NAME_NORMALIZED = Code(
    "tree.name-normalized",
    "warning",
    "A name arrived in another Unicode spelling (NFD for NFC, or the reverse), as happens on macOS.",
    "`bundlekit unpack` writes the signed spelling.",
)
TREE_FOLDER_LOST = Code(
    "tree.folder-lost",
    "warning",
    "A signed empty folder is absent. Git and object stores drop them.",
    "`bundlekit unpack` restores it.",
)
TREE_LITTER = Code(
    "tree.litter",
    "warning",
    "A file that Finder or Explorer left behind. It is never signed, packed or unpacked.",
    "Nothing to do: `bundlekit pack` and `bundlekit unpack` leave it out.",
)
TREE_NOT_PORTABLE = Code(
    "tree.not-portable",
    "warning",
    "Windows or macOS cannot hold this name.",
    "Rename it if a buyer may unpack the bundle there.",
)
TREE_LFS_POINTER = Code(
    "tree.lfs-pointer",
    "warning",
    "The file is a Git LFS pointer, not the content that it stands for.",
    "Run `git lfs pull` and sign again.",
)
TREE_WITHHELD = Code(
    "tree.withheld",
    "note",
    "The vendor signed this part but holds it back, so it was not checked.",
    "Ask the vendor for the withheld archive, and give it with --with.",
    incomplete=True,
)

LIMIT_EXCEEDED = Code(
    "limit.exceeded",
    "error",
    "The input is past a limit on size, count or nesting.",
    "If you expect input of this size, raise the limit with the option that the finding names.",
)
