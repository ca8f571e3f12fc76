package backend

func elements[T Float](v *View) []T { return Elements[T](v) }
