// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// the HTP emulator failed: method->execute() failed with error 0x1
//   [WARNING] [Qnn ExecuTorch]: Tensor rank mismatches: 1 vs 0, ignore current operation
//   [1] relu.cc:62::ERROR:reluXY limit 6.000000 not > 6.000000
//   [1] graph.cc:2388::ERROR:Thread: 47bfd6c0:  Got error -1
//   [ERROR] [Qnn ExecuTorch]:  <E> Execute Aborted, graph execute with error: -1
//   [ERROR] [Qnn ExecuTorch]:  <E> Graph forward failed in execution with err 1100
//   [ERROR] [Qnn ExecuTorch]: qnn_graph_execute failed. Error 1100
//   [QnnExecuTorchBackend.cpp:176] Fail to execute graph
//   [method.cpp:1525] CALL_DELEGATE execute failed at instruction 0: 0x1
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<f32>) -> tensor<!quant.uniform<u8:f32, 0.023622047156095505>> {
    %1 = nn.clamp %0 {min = 6.0} : tensor<f32> loc("activation":4:0)
    %2 = nn.clamp %1 {max = 3.0} : tensor<f32> loc("activation":4:0)
    %3 = nn.cast %2 {dtype = f32} : tensor<f32> loc("quantized":5:0)
    %4 = quant.quantize %3 : tensor<!quant.uniform<u8:f32, 0.023622047156095505>> loc("quantized":5:0)
    func.return %4 : tensor<!quant.uniform<u8:f32, 0.023622047156095505>>
  }
}
