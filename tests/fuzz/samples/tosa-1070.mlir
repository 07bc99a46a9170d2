// RUN: fxdsl compare %s --target tosa --inputs %s.npz
// text:9:5: tosa.identity: a tensor cannot be empty
// fxdsl-ir 1
builtin.module {
  func.func @forward(%x8: tensor<0xf32>, %x0: tensor<0xf32>) -> (tensor<0xf32>, tensor<0xf32>, tensor<0xf32>) {
    %0 = nn.constant dense<> : tensor<0xi32> loc("binary":3:0)
    %1 = nn.constant dense<> : tensor<0xf32> loc("binary":2:0)
    %2 = nn.constant dense<> : tensor<0xf32> loc("written_activation":1:0)
    %3 = nn.constant dense<> : tensor<0xf32> loc("written_activation":1:0)
    %4 = nn.constant dense<> : tensor<0xf32> loc("written_activation":1:0)
    %5 = nn.constant dense<> : tensor<0xf32> loc("binary":2:0)
    %6 = nn.constant dense<> : tensor<0xf32> loc("binary":3:0)
    %7 = nn.constant dense<> : tensor<0xf32> loc("binary":4:0)
    func.return %5, %7, %x8 : tensor<0xf32>, tensor<0xf32>, tensor<0xf32>
  }
}
