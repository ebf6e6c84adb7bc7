import HeapCore

/// The large blocks that are mappings of files, as pretrained weights are.
///
/// A private mapping's pages cannot page once they are written, unless a spill file has adopted it.
struct MappedFiles {
  private struct Mapping {
    let size: Int
    /// Whether writing it takes RAM, which it does not to a shared or an adopted one.
    var isPrivate: Bool
    /// The bytes that were written where they lay, and what may have been since they were counted.
    var anonymous = 0
    var uncounted = 0
  }

  private var mappings: [Address: Mapping] = [:]
  private var bytes = 0
  private(set) var anonymousBytes = 0

  /// Those that can page.
  var fileBytes: Int { bytes - anonymousBytes }
  var isEmpty: Bool { mappings.isEmpty }

  func contains(_ address: Address) -> Bool { mappings[address] != nil }

  func anonymousBytes(at address: Address) -> Int { mappings[address]?.anonymous ?? 0 }

  mutating func add(_ address: Address, size: Int, isPrivate: Bool) {
    mappings[address] = Mapping(size: size, isPrivate: isPrivate)
    bytes += size
  }

  mutating func remove(_ address: Address) {
    guard let mapping = mappings.removeValue(forKey: address) else { return }
    bytes -= mapping.size
    anonymousBytes -= mapping.anonymous
  }

  /// Counts a write that is about to be made. True if the mapping then has enough written pages to
  /// be worth a copy of all of it. Small writes may repeat, so `look` says what they have come to.
  mutating func willWrite(_ use: Use, limit: Int, look: () -> Int) -> Bool {
    guard var mapping = mappings[use.address], mapping.isPrivate else { return false }
    defer { mappings[use.address] = mapping }
    let notable = min(mapping.size / 2, limit / Tuning.notableWritesDivisor)
    mapping.uncounted += max(min(use.reached, mapping.size), Tuning.leastWrite)
    guard mapping.uncounted >= notable else { return false }
    let isAll = use.reached >= mapping.size || mapping.anonymous == mapping.size
    let anonymous = isAll ? mapping.size : min(mapping.size, look() + use.reached)
    anonymousBytes += anonymous - mapping.anonymous
    (mapping.anonymous, mapping.uncounted) = (anonymous, 0)
    return anonymous >= notable
  }

  mutating func noteAdoption(of address: Address) {
    guard let size = mappings[address]?.size else { return }
    remove(address)
    add(address, size: size, isPrivate: false)
  }
}
