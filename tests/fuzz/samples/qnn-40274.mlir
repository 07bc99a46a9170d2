// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// the HTP emulator failed: method->execute() failed with error 0x1
//   [WARNING] [Qnn ExecuTorch]: Tensor rank mismatches: 1 vs 0, ignore current operation
//   [1] relu.cc:62::ERROR:reluXY limit 2.490196 not > 2.490196
//   [1] graph.cc:2388::ERROR:Thread: ec1ff6c0:  Got error -1
//   [ERROR] [Qnn ExecuTorch]:  <E> Execute Aborted, graph execute with error: -1
//   [ERROR] [Qnn ExecuTorch]:  <E> Graph forward failed in execution with err 1100
//   [ERROR] [Qnn ExecuTorch]: qnn_graph_execute failed. Error 1100
//   [QnnExecuTorchBackend.cpp:176] Fail to execute graph
//   [method.cpp:1525] CALL_DELEGATE execute failed at instruction 0: 0x1
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<!quant.uniform<i8:f32, 0.009803921915590763:-128>>) -> tensor<!quant.uniform<i8:f32, 0.009803921915590763:-128>> {
    %1 = nn.clamp %0 {min = 2.5} : tensor<!quant.uniform<i8:f32, 0.009803921915590763:-128>> loc("between_transposes":3:0)
    func.return %1 : tensor<!quant.uniform<i8:f32, 0.009803921915590763:-128>>
  }
}
