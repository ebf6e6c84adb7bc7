// swift-tools-version: 6.0

// For `swift test` and editors. CMakeLists.txt builds the library that ships.
import PackageDescription

#if os(macOS)
  let metal: [Target] = [
    .target(name: "MetalDevice", dependencies: ["HostDevice"])
  ]
#else
  // Here the real device is built on a strict imitation of Metal.
  let metal: [Target] = [
    .target(name: "Metal", path: "Tests/MetalStandIn"),
    .target(name: "MetalDevice", dependencies: ["HostDevice", "Metal"]),
    .testTarget(name: "MetalDeviceTests", dependencies: ["MetalDevice"]),
  ]
#endif

let package = Package(
  name: "metalheap",
  platforms: [.macOS(.v14)],
  targets: metal + [
    .systemLibrary(name: "CSystem"),
    .systemLibrary(name: "CMetalheap"),
    .systemLibrary(name: "CCUDADriver"),
    .target(name: "HeapCore", dependencies: ["CSystem"]),
    .target(name: "Paging", dependencies: ["HeapCore"]),
    .target(name: "VirtualDevice", dependencies: ["HeapCore"]),
    .target(name: "HostDevice", dependencies: ["HeapCore"]),
    .target(
      name: "CUDADevice", dependencies: ["CCUDADriver", "HostDevice"]),
    .target(
      name: "Exports",
      dependencies: [
        "CMetalheap",
        "CUDADevice",
        "HostDevice",
        "MetalDevice",
        "Paging",
        "VirtualDevice",
      ]),
    .testTarget(name: "HeapCoreTests", dependencies: ["Paging", "VirtualDevice"]),
    .testTarget(name: "HostDeviceTests", dependencies: ["HostDevice"]),
  ]
)
