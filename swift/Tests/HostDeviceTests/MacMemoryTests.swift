import Testing

@testable import HostDevice

struct MacMemoryTests {
  @Test func halfOfWhatOthersCouldCompressIsAvailable() {
    let busy = MacMemory(free: 100, files: 1000, purgeable: 200, anonymous: 9200, own: 1000)
    #expect(busy.available == 100 + 1000 + 200 + 4000)
  }

  @Test func growingIntoFreePagesTakesAsManyFromIt() {
    let before = MacMemory(free: 3000, files: 0, purgeable: 0, anonymous: 4000, own: 1000)
    let after = MacMemory(free: 1000, files: 0, purgeable: 0, anonymous: 6000, own: 3000)
    #expect(before.available - after.available == 2000)
  }
}
