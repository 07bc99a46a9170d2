// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// HTP could not compile the graph:
//   fp16_conv_activations.cc:308::ERROR:genNopWithScaleParamsFP16/BF16 mismatched scale and bias dimensions: bias dim 1 scale dim 672 do not match and cannot broadcast
//   graph_prepare.cc:4706::ERROR:Oops: const evaluation failed for op with id 405300000017
//   graph_prepare.cc:1709::ERROR:Graph prepare failed with err:2
//   <E> RouterX86 graph prepare failed 18
//   <E> graphMainFinalizePostPrepare: prepare failed (err=1002), skipping post-prepare steps
//   Failed to finalize Qnn Graph with error: 1002
//   Fail to compile QNN graph
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<8x3x1x4x7x1xi32>) -> tensor<672xf32> {
    %1 = nn.constant dense<-0.06109619> : tensor<1xf32> loc("linear":2:0)
    %2 = nn.cast %0 {dtype = f32} : tensor<8x3x1x4x7x1xf32> loc("linear":2:0)
    %3 = nn.reshape %2 {shape = [672, 1]} : tensor<672x1xf32> loc("linear":2:0)
    %4 = nn.reshape %1 {shape = [1, 1]} : tensor<1x1xf32> loc("linear":2:0)
    %5 = nn.matmul %3, %4 : tensor<672x1xf32> loc("linear":2:0)
    %6 = nn.reshape %5 {shape = [672]} : tensor<672xf32> loc("linear":2:0)
    func.return %6 : tensor<672xf32>
  }
}
