"""metalheap and torch's three allocators for CUDA."""

from metalheap._bench.peers import CUDA_STOCK, METALHEAP, Peer

_SETTINGS = "PYTORCH_CUDA_ALLOC_CONF"

PEERS = {
    name: Peer(name, variables, devices=("cuda",))
    for name, variables in {
        METALHEAP: {},
        CUDA_STOCK: {},
        "expandable": {_SETTINGS: "expandable_segments:True"},
        "cudaMallocAsync": {_SETTINGS: "backend:cudaMallocAsync"},
    }.items()
}
