package main

// writeConvert writes kernel.Set.Convert. The last block of a row overlaps its
// neighbour instead of being partial.
func writeConvert(m machine, name string) {
	const dst, src, rows, column, lastBlock, stride = firstFree, firstFree + 1, firstFree + 2, firstFree + 3, firstFree + 4, firstFree + 5
	s, out, x := m.info(), &operand{index: 0}, &operand{index: 1}
	block := s.vectorBytes / 8
	convertAt := func(column gpr) {
		m.convert(at(dst).indexed(column, s.elementBytes()), at(src).indexed(column, 4+8-s.elementBytes()))
	}
	m.enter(name, 0)
	m.loadInt(dst, operandField(out, "Data"))
	m.loadInt(src, operandField(x, "Data"))
	m.loadInt(rows, field("Args_Rows"))
	m.loadInt(lastBlock, field("Args_Cols"))
	m.pointAt(lastBlock, at(lastBlock).plus(-block))
	s.label("row")
	m.setInt(column, 0)
	s.label("block")
	convertAt(column)
	m.pointAt(column, at(column).plus(block))
	m.branch(column, "LT", lastBlock, "block")
	convertAt(lastBlock)
	m.loadInt(stride, operandField(out, "RowStride"))
	m.pointAt(dst, at(dst).indexed(stride, 1))
	m.loadInt(stride, operandField(x, "RowStride"))
	m.pointAt(src, at(src).indexed(stride, 1))
	countDown(m, rows, "row")
	m.leave()
}
