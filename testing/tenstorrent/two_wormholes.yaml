# A cluster descriptor for TT_METAL_MOCK_CLUSTER_DESC_PATH: the two chips of an n300, of which the host reaches the first.
arch: {0: wormhole_b0, 1: wormhole_b0}
chips: {0: [0, 0, 0, 0], 1: [1, 0, 0, 0]}
chips_with_mmio: [{0: 0}]
boards: [[{board_id: 0x100014000000001}, {board_type: n300}, {chips: [0, 1]}]]
ethernet_connections: [[{chip: 0, chan: 8}, {chip: 1, chan: 0}], [{chip: 0, chan: 9}, {chip: 1, chan: 1}]]
# wolfpine finds these only in block style.
harvesting:
  0:
    harvest_mask: 0
    noc_translation: true
  1:
    harvest_mask: 0
    noc_translation: true
