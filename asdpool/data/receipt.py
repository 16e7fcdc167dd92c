"""Moved to `asdpool.data.downloads`."""

from asdpool.data.downloads import RECEIPT, ArchiveStatus, Credit, Receipt, md5_of, read_receipt

__all__ = ["RECEIPT", "ArchiveStatus", "Credit", "Receipt", "md5_of", "read_receipt"]
