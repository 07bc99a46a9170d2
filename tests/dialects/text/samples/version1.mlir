// fxdsl-ir 1 weights "version1.mlir.safetensors" checksum 4675c25d
builtin.module {
  func.func @forward(%x: tensor<1x10xf32>) -> tensor<1x8xf32> {
    %0 = nn.constant weights<"layer.weight"> : tensor<8x10xf32> loc("layer")
    %1 = nn.constant dense<0.5> : tensor<8xf32> loc("layer")
    %2 = nn.linear %x, %0, %1 : tensor<1x8xf32> loc("layer"("model.py":7:16))
    func.return %2 : tensor<1x8xf32>
  }
}
