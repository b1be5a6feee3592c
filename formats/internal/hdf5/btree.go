package hdf5

// maxTreeDepth is ample, since every level at least doubles the records.
const maxTreeDepth = 32

// walkTree1 visits, in order, the key and address of each leaf of a version 1 B-tree.
func (p *parser) walkTree1(root, keySize int64, visit func(key *fields, child int64)) {
	var walk func(address, parentLevel int64)
	walk = func(address, parentLevel int64) {
		header := p.at(address, 8).signature("TREE").skip(1)
		level, count := header.int(1), header.int(2)
		p.require(level < parentLevel, "a B-tree runs in a circle")
		entries := p.at(address+p.sized(8, 2, 0), count*(keySize+p.sized(0, 1, 0)))
		for ; count > 0 && p.err == nil; count-- {
			if key, child := entries.bytes(keySize), entries.address(); level > 0 {
				walk(child, level)
			} else {
				visit(p.fields(key), child)
			}
		}
	}
	walk(root, maxTreeDepth)
}

// walkTree2 visits the records of a version 2 B-tree, in no particular order.
func (p *parser) walkTree2(address int64, visit func(record *fields)) {
	const nodeOverhead = 10 // signature, version, type and checksum
	header := p.checked(address, p.sized(18, 1, 1)).signature("BTHD\x00").skip(1)
	nodeSize, recordSize, depth := header.int(4), header.int(2), header.int(2)
	root, rootCount := header.skip(2).address(), header.int(2)
	if !p.require(recordSize > 0 && nodeSize > nodeOverhead && depth < maxTreeDepth, "a B-tree has impossible sizes") || root == undefined {
		return
	}
	// A pointer holds its child's count of records and, above the lowest level, the
	// total below it. Each field is as wide as the fullest tree would need.
	capacity := (nodeSize - nodeOverhead) / recordSize
	countWidth := widthOf(capacity)
	totalWidths := make([]int, depth+2) // by the depth of the node that has the pointer
	for level := int64(1); level <= depth; level++ {
		pointerSize := p.sized(countWidth+totalWidths[level], 1, 0)
		records := (nodeSize - nodeOverhead - pointerSize) / (recordSize + pointerSize)
		capacity = (records+1)*capacity + records
		totalWidths[level+1] = widthOf(capacity)
	}
	var walk func(address, count, depth int64)
	walk = func(address, count, depth int64) {
		signature, children := "BTLF\x00", int64(0)
		if depth > 0 {
			signature, children = "BTIN\x00", count+1
		}
		size := 6 + count*recordSize + children*p.sized(countWidth+totalWidths[depth], 1, 0)
		node := p.checked(address, size).signature(signature).skip(1)
		for ; count > 0 && p.err == nil; count-- {
			visit(p.fields(node.bytes(recordSize)))
		}
		for ; children > 0 && p.err == nil; children-- {
			child, count := node.address(), node.int(countWidth)
			node.skip(int64(totalWidths[depth]))
			walk(child, count, depth-1)
		}
	}
	walk(root, rootCount, depth)
}
