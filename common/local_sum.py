"""Sums among the CPU ranks of one machine. Gloo's threads make each of its own take over a millisecond."""

import socket
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor


def _bytes_of(tensor: Tensor) -> memoryview:
    return tensor.reshape(-1).view(torch.uint8).numpy().data


def _receive(peer: socket.socket, into: memoryview) -> None:
    while len(into):
        if not (count := peer.recv_into(into)):
            raise ConnectionError("another rank has ended")
        into = into[count:]


class LocalSum:
    """Rank 0 adds the others' tensors to its own, in rank order, and sends the result back.

    Every rank of the process group must make one at the same time.
    """

    def __init__(self) -> None:
        self._is_first, self._peers = dist.get_rank() == 0, list[socket.socket]()
        parent = None if len(tempfile.gettempdir().encode()) < 80 else "/tmp"  # a socket's path must be short
        with tempfile.TemporaryDirectory(dir=parent) as folder, socket.socket(socket.AF_UNIX) as server:
            address = [str(Path(folder, "sum"))]  # the folder keeps other users out
            if self._is_first:
                server.bind(address[0])
                server.listen()
            dist.broadcast_object_list(address)
            for rank in range(1, dist.get_world_size()):
                if self._is_first:
                    self._peers.append(server.accept()[0])
                elif rank == dist.get_rank():
                    self._peers.append(socket.socket(socket.AF_UNIX))
                    self._peers[0].connect(address[0])
                dist.barrier()

    def __call__(self, tensor: Tensor) -> None:
        """Replace a contiguous tensor by the sum over ranks."""
        own = _bytes_of(tensor.detach())
        if self._is_first:
            other = torch.empty_like(tensor)
            for peer in self._peers:
                _receive(peer, _bytes_of(other))
                tensor += other
            for peer in self._peers:
                peer.sendall(own)
        else:
            self._peers[0].sendall(own)
            _receive(self._peers[0], own)

    def close(self) -> None:
        for peer in self._peers:
            peer.close()
