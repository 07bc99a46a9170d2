// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// HTP could not compile the graph:
//   fp16_conv_activations.cc:308::ERROR:genNopWithScaleParamsFP16/BF16 mismatched scale and bias dimensions: bias dim 6 scale dim 2304 do not match and cannot broadcast
//   graph_prepare.cc:4706::ERROR:Oops: const evaluation failed for op with id 407400000015
//   graph_prepare.cc:1709::ERROR:Graph prepare failed with err:2
//   <E> RouterX86 graph prepare failed 18
//   <E> graphMainFinalizePostPrepare: prepare failed (err=1002), skipping post-prepare steps
//   Failed to finalize Qnn Graph with error: 1002
//   Fail to compile QNN graph
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<4x8x4x3x1xf32>) -> tensor<4x8x4x3x6xf32> {
    %1 = nn.constant dense<[[0.3095703, 1.1679688, 0.33276367, 0.20935059, -1.1640625, 0.2607422]]> : tensor<1x6xf32> loc("linear":1:0)
    %2 = nn.matmul %0, %1 : tensor<4x8x4x3x6xf32> loc("linear":1:0)
    func.return %2 : tensor<4x8x4x3x6xf32>
  }
}
