"""The addresses that a download would fetch."""

from asdpool.fetch.job import list_addresses as list_addresses
