// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// HTP's compiler crashed (Segmentation fault)
//   [INFO] [Qnn ExecuTorch]: Add Graph tensor with QnnGraphTransformerAdapter
//   [INFO] [Qnn ExecuTorch]:  <I> QnnTensor_createGraphTensor started, graph = 0x1
//   [INFO] [Qnn ExecuTorch]:  <I> QnnTensor_createGraphTensor graph 1 
//   [INFO] [Qnn ExecuTorch]:  <I> QnnTensor_createGraphTensor done. graph = 0x1, status 0x0
//   [INFO] [Qnn ExecuTorch]: Add Graph Node with QnnGraphTransformerAdapter
//   [INFO] [Qnn ExecuTorch]:  <I> QnnGraph_addNode started.
//   [INFO] [Qnn ExecuTorch]:  <I> QnnGraph_addNode done. status 0x0
//   [INFO] [Qnn ExecuTorch]: Finalizing graph with QnnGraphTransformerAdapter
//   [INFO] [Qnn ExecuTorch]:  <I> QnnGraph_finalize started, graph = 0x1
//   [INFO] [Qnn ExecuTorch]: os_linux.cc:483:Setting libnative architecture to v79 (requested arch is v75)
//   [INFO] [Qnn ExecuTorch]: Starting stage: Graph Preparation Initializing
//   [WARNING] [Qnn ExecuTorch]: graph_prepare.cc:208:WARNING:No K Updates ARN found; using native_k_channel_tile_size=256
//   [INFO] [Qnn ExecuTorch]: graph_prepare.cc:1419:using no reorder (default)
//   [WARNING] [Qnn ExecuTorch]: graph_prepare.cc:1579:WARNING:registry 'Qu16_h8w4d32' is in op_registry_list but not optimization_registry_list: its ops can be selected, but any rewrite rules registered under it will not fire.
//   [INFO] [Qnn ExecuTorch]: vtcm_wrapper.cc:210:VtcmWrapper init shared backup buffer is disabled
//   [INFO] [Qnn ExecuTorch]: vtcm_wrapper.cc:235:Allocated 8388608 bit DDR yield buffer 0x7fcff51f2100.  VTCM is at 0x7fcff59f3000
//   [INFO] [Qnn ExecuTorch]: vtcm_wrapper.cc:253:VTCM: total_sz=8388608, sz=8388608, off=0, req=0x56320df3e088, ctx=0 (0x7fcff59f3000-0x7fcff61f3000)
//   [INFO] [Qnn ExecuTorch]: graph.cc:1044:g256: VTCM ctx=0, stop_ptr=0x56320df3e0b8
//   [INFO] [Qnn ExecuTorch]: Completed stage: Graph Preparation Initializing (395 us)
//   [INFO] [Qnn ExecuTorch]: Starting stage: Graph Optimizations
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<2x4x3x3x3xf32>) -> tensor<2x4x3x3x3xf32> {
    %1 = nn.constant dense<[0.48779297, 0.093811035, -0.17626953]> : tensor<3xf32> loc("rotary":1:0)
    %2 = nn.mul %0, %1 : tensor<2x4x3x3x3xf32> loc("rotary":1:0)
    func.return %2 : tensor<2x4x3x3x3xf32>
  }
}
