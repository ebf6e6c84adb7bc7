/// What a user chooses. Nil means no bound beyond the device's and the policy's own.
public struct Settings: Sendable {
  public var policy = Policy.adaptive
  /// Bounds the resident bytes.
  public var memoryLimit: Int?
  /// Bounds all held bytes, even with paging on.
  public var hardLimit: Int?
  public var lowWatermark: Int?
  public var permitExceedingSystemRAM = true
  public var spillLimit: Int?
  public var spillFolder: String?
  public var maxBufferLength: Int?
  /// Under the `mps` policy, requests of this size or more get heaps of their own.
  public var largeAllocThreshold: Int?
  public var poison = false
  /// How long the cache may sit unused. Nil keeps it for ever.
  public var idleMilliseconds: Int? = 3000

  public init() {}
}
