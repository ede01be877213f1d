"""The pieces of programs, one to a line. A capital letter in angle brackets stands for another piece of that kind."""


def rows(text):
    return [row.strip().replace(" ;; ", "\n") for row in text.strip().splitlines()]


# T tensor, I int, B bool, S str, L list of ints, D dict of ints, O object, M mode, C iterable of ints, A anything.
# Leaves hold no further pieces. V, J, K, E and P are the variables of kinds T, I, L, D and O.
LEAVES = {
    "V": ["x", "y"],
    "J": ["n", "m"],
    "K": ["xs", "ys"],
    "E": ["d", "e"],
    "P": ["p", "q"],
    "T": ["x", "y", "x", "y", "weight", "p.tensor", "tensors[0]", "tensors[-1]"],
    "I": "n m n m 0 1 2 3 level p.count q.count box.count p.gain Box.gain slotted.count space.count record.number "
    "pair.left sizes[-1] colour.value peek() depth() p.double q.default() xs[0] ys[-1] x.shape[0] len(y)".split(),
    "B": ["flag", "maybe is None", "p is q", "xs is ys", "x is y", "p is box", "torch.is_grad_enabled()", "d is e"],
    "S": ["s", "'a'", "'b'", "'c'", "record.label", "colour.name"],
    "L": ["xs", "ys", "xs", "ys", "p.items", "box.items"],
    "D": ["d", "e", "d", "e", "ordered"],
    "O": ["p", "q", "p", "q", "box"],
    "M": ["spy", "shift", "Spy('inner')", "Shift(2)", "Spy(s)", "Interrupter()", "torch.device('cpu')"],
    "C": ["range(2)", "range(n % 4)", "sizes", "pair", "tuple(xs)", "sorted(marks)", "list(queue)"],
    "A": ["maybe", "rate", "sizes", "record", "colour", "pair"],
}

COMPOUNDS = {
    "T": rows("""
        (<T> + <T>)
        (<T> + <T>)
        (<T> * 2)
        (<T> * rate)
        (<T> + <I>)
        (-<T>)
        <T>.abs()
        activation(<T>)
        <T>[index]
        <T>[:]
        <T>.clone()
        (<T> if <B> else <T>)
        hidden(<T>)
        sum(tensors, <T>)
        (<T> + torch.ones(1))
    """),
    "I": rows("""
        (<I> + <I>)
        (<I> - <I>)
        (<I> * <I> % 7)
        (<I> // <I>)
        (<I> % 3)
        (-<I>)
        (<I> & 5 | 1)
        abs(<I>)
        min(<I>, <I>)
        max(<L>, default=0)
        int(<I> * rate)
        int(<B>)
        math.floor(rate * 3)
        (<I> if <B> else <I>)
        (<I> or <I>)
        (maybe or <I>)
        len(<L>)
        len(<D>)
        len(<O>)
        len(<S>)
        len(marks)
        len(vars(<O>))
        sum(<C>)
        <L>[<I> % 2]
        <O>[0]
        <D>.get(<S>, <I>)
        <D>[<S>]
        <D>.setdefault(<S>, <I>)
        <D>.pop(<S>, 0)
        <L>.pop()
        <L>.count(<I>)
        tally[<S>]
        <O>.count
        <O>.gain
        <O>.scaled(<I>)
        <O>(<I>)
        getattr(<O>, 'extra', <I>)
        getattr(weight, 'extra', 0)
        bound(<I>)
        offset(<I>)
        offset(<I>, factor=<I>)
        partial(<I>)
        gather(*<L>, **<D>)
        advance(<I>)
        next(ticks, 0)
        next(iter(<C>), 0)
        hidden(<I>)
        int(<T>.max().item()) % 5
        (lambda k=<I>: k + <I>)()
        functools.reduce(operator.add, <C>, 0)
        Record(<I>).number
        Pair(<I>, <I>).right
        len({p, q, box})
        {p: 1, q: 2}[p]
    """),
    "B": rows("""
        (<I> < <I>)
        (<I> == <I>)
        (0 < <I> <= 3)
        (not <B>)
        (<B> and <B>)
        (<B> or <B>)
        (<I> in <L>)
        (<I> in marks)
        (<S> in <D>)
        (<S> == <S>)
        (<L> == <L>)
        (<D> == <D>)
        (<O> is <O>)
        bool(<L>)
        bool(<D>)
        bool(<O>)
        bool(<T>.max() > 4)
        (rate > 0.75)
        (colour is Colour.RED)
        (record == Record(<I>))
        (<T>.dtype == torch.float32)
        isinstance(<O>, Crate)
        isinstance(<A>, (int, tuple))
        (type(<I>) is int)
        hasattr(<O>, 'extra')
        any(k > <I> for k in <C>)
        all(<C>)
    """),
    "S": rows("""
        f'{<I>}'
        f'{<S>!r}:{rate:.1f}'
        (<S> + <S>)[:3]
        <S>.upper()
        str(<I>)
        ('%s' % <I>)
        ''.join(<D>)[:4]
        type(<A>).__name__
        next(iter(<D>), 'z')
    """),
    "L": rows("""
        [<I>, <I>]
        <L>[1:]
        <L>[::-1]
        (<L> + <L>)[:5]
        list(<C>)
        sorted(<C>, key=lambda k: -k)
        [k + <I> for k in <C> if k != <I>]
        [*<C>, <I>]
        <O>.items
        copy.copy(<L>)
        hidden(<L>)
    """),
    "D": rows("""
        {'a': <I>, <S>: <I>}
        {**<D>, 'b': <I>}
        dict(<D>)
        (<D> | <D>)
        {k: v + 1 for k, v in <D>.items()}
        copy.deepcopy(<D>)
    """),
    "O": ["Box(<I>, <T>)", "Crate(<I>, <T>)", "(<O> if <B> else <O>)", "copy.copy(<O>)", "hidden(<O>)"],
    "C": rows("""
        <L>[:4]
        itertools.islice(<L>, 4)
        list(<D>.values())
        count_to(<I> % 3)
        (k * 2 for k in <C>)
        map(offset, <C>)
        filter(None, <C>)
        reversed(<L>[:3])
        (a + b for a, b in zip(<C>, <L>))
        (a * b for a, b in enumerate(<C>))
        itertools.chain(<C>, <C>)
    """),
    "A": ["<T>", "<I>", "<B>", "<S>", "<L>", "<D>", "<O>", "(<I>, <T>)", "<I>", "<T>"],
}

STATEMENTS = rows("""
    <V> = <T>
    <V> = <T>
    <V> = <V> + <I>
    <V> += <T>
    <T>.add_(1)
    <V>[0] = <I>
    <V>, <V> = <T>, <T>
    <J> = <I>
    <J> = <I>
    <J> += <I>
    <J>, *<K> = <I>, *<C>
    <J>, <J> = sizes
    s = <S>
    <K> = <L>
    <K> += [<I>]
    <E> = <D>
    <P> = <O>
    level = <I>
    level += 1
    maybe = <I> if <B> else None
    flag = <B>
    weight = <T>
    <O>.count = <I>
    <O>.count += <I>
    <O>.double = <I>
    <O>.extra = <I>
    <O>.tensor = <T>
    <O>.items = <L>
    vars(<O>).pop('extra', None)
    del <O>.extra
    setattr(<O>, 'gain', <I>)
    Box.gain = <I>
    slotted.count += <I>
    space.count = <I>
    record.number = <I>
    <L>.append(<I>)
    <L>.append(<I>)
    <L>.extend(tuple(<C>)[:4])
    <L>.insert(0, <I>)
    <L>.reverse()
    <L>.sort()
    <L>[0] = <I>
    <L>[1:] = [<I>]
    del <L>[-1:]
    <D>[<S>] = <I>
    <D>[<S>] = <I>
    <D>.update(<D>)
    del <D>[<S>]
    ordered.move_to_end('a')
    tally[<S>] += 1
    marks.add(<I>)
    marks.discard(<I>)
    queue.append(queue.popleft() + 1)
    tensors[0] = <T>
    events.append(<A>)
    events.append(<A>)
    events.append(<A>)
    events.append(lambda: <J>)
    brushless.graph_break()
    brushless.graph_break()
    meddle(<O>)
    logger.info('%s and %s', <I>, <L>)
    logger.debug(f'{<I>} {<S>}')
    logger.warning('%s', <T>)
    print(<I>, <D>, <S>)
    warnings.warn(f'at {<I>}')
    push(Spy('pushed'))
    push(shift)
    events.append(pop() if depth() else None)
    torch.set_grad_enabled(<B>)
    assert <B> or <B>, <I>
    if <B>: ;;     raise Problem(<I>)
    if <B>: ;;     raise KeyError(<S>) from Problem()
    if <B>: ;;     return <A>
""")

# A line that ends in a colon is followed by a random block, unless its block is given.
BLOCKS = rows("""
    if <B>:
    if <B>: ;; else:
    if <B>: ;; elif <B>: ;; else:
    if <T>.max() > 4: ;; else:
    for <J> in <C>:
    for <J> in <C>: ;; else:
    for s, <J> in list(<D>.items())[:3]:
    for <V> in tensors:
    for _ in range(2):
    try: ;; except Problem as error: ;;     events.append(error.args)
    try: ;; except (LookupError, ArithmeticError): ;; else:
    try: ;; except Exception: ;; finally:
    try: ;; finally:
    with Manager(<B>) as <J>:
    with raised_level(<I>):
    with contextlib.suppress(LookupError, Problem):
    with torch.no_grad():
    with <M>:
    with <M>:
    with <M>, Manager(flag):
    match <A>: ;;     case int(<J>) if <B>: ;;     case [int(<J>), *_] | {'a': <J>}: ;;     case Box(count=<J>):
""")

# Each change is made only to programs that hold the word before its colon.
CHANGES = rows("""
    x: x = vector(9)
    x: x = x.double()
    x: x = vector(1, 8)[::2]
    x: x = vector(3, 1)
    x: x, y, weight, p.tensor, tensors = vector(1, 6), vector(2, 6), vector(3, 6), vector(4, 6), [vector(5, 6)]
    y: y = x
    y: y = x[:]
    weight: weight = x
    weight: weight.data.add_(1)
    weight: weight.extra = 3
    index: index = torch.tensor([3, 3, 0, 1])
    index: index[1] = 9
    tensors: tensors.append(vector(2))
    tensors: tensors[0] = y
    activation: activation = torch.neg
    activation: activation = lambda tensor: tensor + 1
    n: n += 1
    n: n = 0
    n: n = -3
    n: n = True
    n: n = 2.0
    m: m += 2
    m: m = n
    m: m = 2**70
    s: s = 'b'
    s: s = 'ab'
    rate: rate += 0.5
    rate: rate = 2
    flag: flag = not flag
    maybe: maybe = 4
    maybe: maybe = None
    level: level += 2
    q: q = p
    p: p = box
    p: p = Crate(2, vector(4))
    p: p.__class__ = Crate
    q: q = Box(7, vector(1))
    count: p.count += 1
    count: box.count = 9
    count: vars(q).pop('count', None)
    extra: p.extra = q.extra = box.extra = 6
    extra: Base.extra = 8
    items: p.items = xs
    items: box.items.append(2)
    gain|scaled|bound|default: Base.gain += 1
    gain|scaled|bound|default: Box.gain = 7
    gain|scaled|bound: p.gain = box.gain = 4
    scaled|bound: Base.scaled = lambda self, number: number - 1
    scaled: p.scaled = abs
    bound: bound = Crate(1).scaled
    double: Box.double = 3
    ys: ys = xs
    xs: xs.append(7)
    xs: xs[:1] = [5]
    xs: xs.clear()
    xs: xs = tuple(xs)
    ys: ys = [0, 1, 2]
    ys: ys.clear()
    e: e = d
    e: e.clear()
    e: e['b'] = 0
    d: d['a'] = 6
    d: d['c'] = 5
    d: d.pop('a', None)
    d: d = dict(reversed(d.items()))
    d: d = {'c': 1, 'z': 2}
    d: d = collections.defaultdict(int, d)
    ordered: ordered.move_to_end(next(iter(ordered), 'a'))
    tally: tally['a'] = 4
    marks: marks ^= {0, 2}
    queue: queue.appendleft(5)
    ticks: next(ticks, 0)
    ticks: ticks = iter((5, 6))
    slotted: slotted.count = 0
    slotted: del slotted.count
    space: space.count += 1
    record: record.number, record.label = 3, 'b'
    pair: pair = Pair(4, 0)
    sizes: sizes = (3, 0)
    sizes: sizes = (1, 2, 3)
    sizes: sizes = [1, 2]
    colour: colour = Colour.BLUE
    offset|partial: offset.__defaults__ = (4,)
    offset|partial: offset.__kwdefaults__['factor'] = 3
    offset|partial: offset.__code__ = other_offset.__code__
    offset: offset = other_offset
    partial: partial.keywords['amount'] = 0
    peek|advance: advance(2)
    peek|advance: advance, peek = make_counter(5)
    peek: peek = make_counter(7)[1]
    abs: abs = lambda number: 4
    len: len = lambda sized: 2
    logger: logger.setLevel(logging.WARNING)
    logger: logger.setLevel(logging.DEBUG)
    spy: spy.label = 'renamed'
    shift: shift.amount += 1
    main: around = [spy]
    main: around = [shift]
    main: around = [shift, spy]
    main: around = []
    main: grad = not grad
""")
