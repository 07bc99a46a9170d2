// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// qnn: output 0: 564 of 576 elements differ, by up to 4.04 (-6.0765 became -2.03652 at [9, 5, 2]); signal to noise 5.7 dB
// fxdsl-ir 1 weights "qnn-21178.mlir.safetensors" checksum 454ea0e9
builtin.module {
  func.func @forward(%0: tensor<16x6x6xf32>) -> tensor<16x6x6xf32> {
    %1 = nn.constant weights<"w5"> : tensor<16x6x6xf32> loc("linear":1:0)
    %2 = nn.constant dense<-1.5585938> : tensor<f32> loc("linear":1:0)
    %3 = nn.add %0, %1 : tensor<16x6x6xf32> loc("linear":1:0)
    %4 = nn.mul %3, %2 : tensor<16x6x6xf32> loc("linear":1:0)
    func.return %4 : tensor<16x6x6xf32>
  }
}
