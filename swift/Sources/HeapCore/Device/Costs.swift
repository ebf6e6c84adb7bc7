/// What a device's work and its ways of saving memory take, in nanoseconds. The growth budget
/// weighs one against the other, so only their proportions matter.
public struct Costs: Sendable {
  /// The work that an allocation stands for: this much, and as much again for each mebibyte.
  public var operation: Int
  public var mebibyte: Int
  /// Moving a page to an address where it is not mapped, or making a mebibyte of a heap again.
  public var move = 0
  /// How long the GPU stands idle after a wait has emptied its queue.
  public var flush = 0
  /// Paging a mebibyte out and in again. A disk's is priced far above its time, as writing wears it.
  public var pagedMebibyte = 100_000_000
  /// In a matrix product.
  public var multiplyAddsPerNanosecond = 100

  /// Round figures for Linux with huge pages.
  public static var host: Costs { Costs(operation: 2000, mebibyte: 100_000, move: 10_000) }
  /// Round figures for an H100.
  public static var cuda: Costs {
    Costs(
      operation: 4000, mebibyte: 700, move: 55_000, pagedMebibyte: 44_000,
      multiplyAddsPerNanosecond: 350_000)
  }
  /// Assumed: nothing has run on a Mac.
  public static var metal: Costs {
    Costs(
      operation: 20_000, mebibyte: 10_500, move: 20_000, flush: 500_000,
      multiplyAddsPerNanosecond: 2000)
  }
}
