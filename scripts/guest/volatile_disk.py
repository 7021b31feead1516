"""A disk in memory with a write cache that a power cut can lose. qemu uses it over NBD.

No cache mode of qemu would do: when qemu is killed, the host still has every write that it made.
"""

import random
import socket
import struct
from collections.abc import Callable
from typing import BinaryIO

SIZE = 400 << 20
BLOCK = 4096
READ, WRITE, FLUSH, WRITE_ZEROES = 0, 1, 3, 6
# The flags say that the disk has a cache to flush, and that it can write zeros by itself.
GREETING = struct.pack(">8sQQI124x", b"NBDMAGIC", 0x420281861253, SIZE, 0x45)
REQUEST = struct.Struct(">IHHQQI")
REPLY = struct.Struct(">IIQ")
REPLY_MAGIC = 0x67446698


class VolatileDisk:
    def __init__(self, ignores_flushes: bool) -> None:
        self.data = bytearray(SIZE)
        self.ignores_flushes = ignores_flushes
        # Each entry has an offset, and the bytes there before and after a write.
        self.unflushed: list[tuple[int, bytes, bytes]] = []
        self.is_watched = False
        self.flushes = 0
        self.last_flush: int | None = None

    def watch(self, last_flush: int | None) -> None:
        """Counts flushes from now on, and fails instead of carrying out the one with that number.

        Between two flushes, a cut loses nothing that it could not lose just before the second.
        A flush with nothing to store is not counted.
        """
        self.unflushed, self.flushes, self.last_flush = [], 0, last_flush
        self.is_watched = True

    def lose_power(self, dice: random.Random) -> int:
        """Keeps none, some or all of the unflushed blocks, and returns how many are lost."""
        for offset, old, _ in reversed(self.unflushed):
            self.data[offset : offset + len(old)] = old
        share_kept, lost = dice.choice([0, 0.5, 0.5, 0.9, 1]), 0
        for offset, _, new in self.unflushed:
            for start in range(0, len(new), BLOCK):
                block = new[start : start + BLOCK]
                if dice.random() < share_kept:
                    self.data[offset + start : offset + start + len(block)] = block
                else:
                    lost += 1
        self.unflushed, self.is_watched, self.last_flush = [], False, None
        return lost

    def serve(self, connection: socket.socket, kill_guest: Callable[[], None]) -> None:
        """Returns when the guest has gone."""
        with connection, connection.makefile("rb") as requests:
            try:
                connection.sendall(GREETING)
                while reply := self._answer(requests):
                    connection.sendall(reply)
            except ConnectionError:
                pass
            kill_guest()

    def _answer(self, requests: BinaryIO) -> bytes | None:
        header = requests.read(REQUEST.size)
        if len(header) < REQUEST.size:
            return None
        _, _, command, handle, offset, length = REQUEST.unpack(header)
        reply = REPLY.pack(REPLY_MAGIC, 0, handle)
        if command == READ:
            return reply + self.data[offset : offset + length]
        if command == FLUSH:
            if not self.unflushed:
                return reply
            if self.flushes == self.last_flush:
                return None
            self.flushes += 1
            if not self.ignores_flushes:
                self.unflushed.clear()
            return reply
        if command not in (WRITE, WRITE_ZEROES):
            return None
        new = requests.read(length) if command == WRITE else bytes(length)
        if len(new) < length:
            return None
        if self.is_watched:
            self.unflushed.append((offset, bytes(self.data[offset : offset + length]), new))
        self.data[offset : offset + length] = new
        return reply
